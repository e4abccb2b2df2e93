"""Class names, plurals, synonyms, the names file, and the words that rows may contain."""

import re

import pytest

from recant_d2.data.generate import templates
from recant_d2.data.generate.absent_names import list_absent_names
from recant_d2.data.generate.inflection import fix_indefinite_articles
from recant_d2.data.generate.lexicon import SYNONYMS, CategoryNames, Lexicon
from recant_d2.data.generate.relation_rules import ITEM_PREPOSITIONS
from recant_d2.data.importers.names_file import read_names_file
from tests.generate_factories import run_generate, write_coco, write_text

LEFT, RIGHT = (10, 20, 50, 60), (120, 10, 180, 90)


def generate_rows(directory, labels, *options):
    """Return the rows for images with one and with two objects of each of `labels`."""
    images = [[(label, box) for box in (LEFT, RIGHT)[:n]] for label in labels for n in (1, 2) * 3]
    return run_generate(write_coco(directory, images), directory / "rows.jsonl", *options)


def join_expressions(rows):
    return "\n".join(row["expression"].lower() for row in rows)


@pytest.mark.parametrize(
    "forms",
    [
        "Platelets/platelet/platelets",
        "people/person/people",
        "bus_(vehicle)/bus/buses",
        "Traffic_Cones/traffic cone/traffic cones",
        "HardHat/hard hat/hard hats",
        "safety-vest/safety vest/safety vests",
        "t-shirt/t-shirt/t-shirts",
        "wine glass/wine glass/wine glasses",
        "glasses/glasses/glasses",
        "knives/knife/knives",
        "giraffe/giraffe/giraffes",
        "jellyfish/jellyfish/jellyfish",
        "lens/lens/lenses",
        "virus/virus/viruses",
        "trellis/trellis/trellises",
        "RBC/rbc/rbcs",
        " Cre\u0300me  pots /cr\xe8me pot/cr\xe8me pots",
        "GPS/gps/gps",
        "pottedplant/potted plant/potted plants",
        "pieces of wood/piece of wood/pieces of wood",
        "3/class 3 object/class 3 objects",
    ],
)
def test_singular_and_plural_of_a_label(forms):
    label, singular, plural = forms.split("/")
    lexicon = Lexicon([label])
    assert (lexicon.display_names[label], lexicon.get_plural(singular)) == (singular, plural)


@pytest.mark.parametrize("text", ["an owl", "an urchin", "a utensil", "an rbc", "a wbc", "a fly"])
def test_indefinite_article(text):
    assert fix_indefinite_articles(f"a {text.split()[1]}") == text


def test_qualifier_is_kept_only_to_separate_homonyms():
    names = Lexicon(["bow_(weapon)", "bow_(ribbon)", "bus_(vehicle)"]).display_names
    assert list(names.values()) == ["weapon bow", "ribbon bow", "bus"]


def test_synonyms_and_hypernyms_are_unambiguous():
    coco = Lexicon(SYNONYMS)
    assert len(SYNONYMS) == 80
    assert coco.get_names("dog") == ("dog", "animal")
    assert "sofa" in coco.get_synonyms("couch")
    assert "bike" not in coco.get_synonyms("bicycle")
    assert Lexicon(["couch", "Sofa"]).get_synonyms("couch") == []
    assert Lexicon(["dog"]).get_names("dog") == ("dog",)
    assert Lexicon([*SYNONYMS, "wolf"]).get_names("dog") == ("dog",)


def test_no_word_states_what_boxes_cannot_show():
    patterns = [p for name, group in vars(templates).items() if "PATTERNS" in name for p in group]
    synonyms = [word for words in SYNONYMS.values() for word in words]
    texts = [*(pattern.templates for pattern in patterns), *synonyms, *ITEM_PREPOSITIONS.values()]
    unsupported = re.findall(
        r"\b(man|woman|guy|lady|girl|boy|kid|child|player|sitting|standing|holding|riding|shirt|"
        r"jacket|dress|puppy|kitten|calf|pony|lamb|pickup|jet|burger|mug)\b",
        " ".join(texts),
    )
    assert len(patterns) > 50 and not unsupported


def test_rows_are_grammatical(tmp_path):
    labels = ["Platelets", "bus_(vehicle)", "scissors", "stingray"]
    text = join_expressions(generate_rows(tmp_path, labels))
    for phrase in ("every platelet", "all platelets", "the buses", "every pair of scissors"):
        assert phrase in text
    assert not re.search(r"[()_]|platelet?ss|stingrey|\b(a|every|each) (platelets|scissors)", text)


def test_noun_without_a_plural_form_has_one_meaning(tmp_path):
    rows = generate_rows(tmp_path, ["fish"])
    rows = [row for row in rows if row["expression"] in ("fish", "the fish")]
    assert {len(row["boxes"]) for row in rows if row["image"][-5] in "135"} == {2}


def test_names_file_forms(tmp_path):
    text = (
        "RBC: Red Blood Cells, erythrocyte\nWBC: [white blood cell, leukocytes]\nno: GPS\n"
        "3:\n  name: louse\n  plural: Lice\n  synonyms: [nit]\n"
    )
    assert read_names_file(write_text(tmp_path / "names.yaml", text)) == {
        "RBC": CategoryNames("red blood cell", ("erythrocyte",)),
        "WBC": CategoryNames("white blood cell", ("leukocyte",)),
        "no": CategoryNames("gps"),
        "3": CategoryNames("louse", ("nit",), "lice"),
    }


def test_rows_use_display_names_and_synonyms(tmp_path):
    names = write_text(tmp_path / "names.yaml", "rbc: red blood cell, erythrocyte")
    rows = generate_rows(tmp_path, ["RBC"], "--names", names)
    text = join_expressions(rows)
    assert "all red blood cells" in text and "erythrocyte" in text and "rbc" not in text
    assert {category for row in rows for category in row["categories"]} == {"RBC"}


def test_shared_synonym_is_a_hypernym():
    overrides = {label: CategoryNames(label.lower(), ("cell",)) for label in ("RBC", "WBC")}
    lexicon = Lexicon(["RBC", "WBC", "dust"], overrides)
    assert (lexicon.get_names("RBC"), lexicon.get_synonyms("rbc")) == (("rbc", "cell"), [])
    assert lexicon.get_names("dust") == ("dust",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RBCs: red blood cell", r"`RBCs` is not a class of the source\. Did you mean RBC\?"),
        ("RBC: cell\nRBC: erythrocyte", "line 2: invalid YAML: 'RBC' is repeated"),
        ("RBC:", "`RBC` has no name"),
        ("RBC: {name: cell, synonym: x}", "unknown field `synonym`"),
        ("RBC: [{cell: x}]", "expected names"),
        ("- RBC", "expected a YAML mapping"),
        ("RBC: cell, dust", "'dust' is a synonym of 'RBC' and another class's name"),
    ],
)
def test_invalid_names_file_is_reported(tmp_path, text, message):
    with pytest.raises(SystemExit, match=message):
        generate_rows(tmp_path, ["RBC", "dust"], "--names", write_text(tmp_path / "n.yaml", text))


def test_single_class_gets_no_target_rows_about_absent_objects(tmp_path):
    rows = generate_rows(tmp_path, ["raccoon"])
    assert 0.2 < sum(not row["boxes"] for row in rows) / len(rows) < 0.3
    absent = [row for row in rows if row["kind"] == "absent"]
    assert len(absent) > 20 and not any(row["boxes"] for row in absent)
    assert "raccoon" not in join_expressions(absent)

    rows = generate_rows(tmp_path / "custom", ["raccoon"], "--absent", "Skunks")
    assert all("skunk" in row["expression"].lower() for row in rows if row["kind"] == "absent")


@pytest.mark.parametrize(
    ("class_name", "noun"),
    [("giraffe", "giraffe"), ("wild animal", "zebra"), ("dog", "poodle"), ("truck", "ambulance")],
)
def test_absent_names_exclude_what_a_class_may_cover(class_name, noun):
    assert noun in list_absent_names(["platelet"])
    assert noun not in list_absent_names([class_name])
