#!/usr/bin/env python
"""Train or evaluate a model, like `recant train`. Copy this script to customize the trainer."""

from argparse import Namespace

from detectron2.config import CfgNode, get_cfg
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators, verify_results
from detectron2.utils import comm

import recant_d2
from recant_d2.cli.main import command_line_context
from recant_d2.cli.train import parse_arguments
from recant_d2.config import load_config
from recant_d2.engine.run import launch


class Trainer(recant_d2.Trainer):
    """Override any of `DefaultTrainer`'s methods here. See docs/detectron2.md."""

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        evaluators = [super().build_evaluator(cfg, dataset_name)]  # append your own evaluators
        return DatasetEvaluators(evaluators)


def setup(args: Namespace) -> CfgNode:
    cfg = get_cfg()
    recant_d2.add_recant_config(cfg)  # add your own keys here
    cfg = load_config(args.config_file, args.opts, defaults=cfg)
    cfg.freeze()
    return cfg


def main(cfg: CfgNode, args: Namespace) -> None:
    if args.eval_only:
        model = Trainer.build_model(cfg)  # with the weights of MODEL.WEIGHTS
        results = Trainer.test(cfg, model)
        if comm.is_main_process():
            verify_results(cfg, results)
        return
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume=args.resume)
    trainer.train()


if __name__ == "__main__":
    with command_line_context():
        args = parse_arguments()
        launch(main, setup(args), args)
