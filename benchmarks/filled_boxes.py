"""Compare a model's masks with the baseline of its filled boxes.

    python benchmarks/filled_boxes.py DATASET PREDICTIONS...

DATASET has masks. PREDICTIONS are of a box model or a mask model.
"""

import argparse

from tabulate import tabulate

from recant_d2 import load_dataset
from recant_d2.evaluation.predictions import read_predictions
from recant_d2.evaluation.scoring import align_predictions, score_predictions
from recant_d2.utils.rle import convert_to_rle


def fill_boxes(record, prediction):
    polygons = [[x0, y0, x1, y0, x1, y1, x0, y1] for x0, y0, x1, y1 in prediction["boxes"]]
    masks = [convert_to_rle([polygon], record["height"], record["width"]) for polygon in polygons]
    return prediction | {"masks": masks}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("predictions", nargs="+")
    args = parser.parse_args()
    records, rows = load_dataset(args.dataset).records, []
    for file in args.predictions:
        aligned = align_predictions(records, read_predictions(file))
        for name, predictions in [
            ("filled boxes", list(map(fill_boxes, records, aligned))),
            ("masks", aligned),
        ]:
            results = score_predictions(records, predictions)
            if "gres" in results:
                rows.append({"": f"{file}, {name}", "Pr": results["grec"]["Pr"], **results["gres"]})
    print(tabulate(rows, "keys", floatfmt=".1f"))
