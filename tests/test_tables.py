"""Tables as people really save them."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY, forget_users_files, options_for, runs_of, train_here
from test_data import data_of, refusal

from multiact import load
from multiact.data.sources import load_samples
from multiact.data.tables import columns, delimited, parts
from multiact.data.tables.files import read_sheet

RANDOM = np.random.default_rng(0)
ROWS = 60
CLEAN = pd.DataFrame(
    {
        "weight": RANDOM.normal(1500, 900, ROWS).round(2),
        "doors": RANDOM.integers(2, 6, ROWS),
        "colour": RANDOM.choice(["red", "grün", "dark, blue"], ROWS),
        "sold": pd.Timestamp("2020-01-13") + pd.to_timedelta(RANDOM.integers(0, 900, ROWS), "D"),
        "used": RANDOM.random(ROWS) < 0.5,
        "Größe (m)": RANDOM.choice(["small", "None", "007"], ROWS),
    }
)
CLEAN.loc[[3, 17, 40], "weight"] = np.nan
CLEAN.loc[[5, 41], "colour"] = None
LABEL = "dataset.label=Größe (m)"


def table(name, *overrides):
    return ("dataset=table", f"dataset.path={name}", *overrides)


def csv_of(frame=CLEAN, **how):
    return frame.to_csv(index=False, **how)


def with_weights_as(written):
    return CLEAN.assign(weight=CLEAN.weight.map(written, na_action="ignore"))


def as_european(number):
    return f"{number:,.2f}".translate(str.maketrans(".,", ",."))


def with_line(place, line):
    lines = csv_of().splitlines()
    return "\n".join([*lines[:place], line, *lines[place:]])


SAVED = {
    "semicolons": csv_of(sep=";", decimal=",", lineterminator="\r\n").encode("utf-8-sig"),
    "tabs_in_utf16": csv_of(sep="\t").encode("utf-16"),
    "title": f"Cars, by size; Größe (m)\n\n{csv_of()}",
    "padded_title": f"Größe (m);;;;;\n;;;;;\n{csv_of(sep=';')};;;;;\n",
    "separator_line": f"sep=;\n{csv_of(sep=';', decimal=',')}",
    "empty_rows": with_line(9, ",,,,,\n\n   ") + "\n\nSource: a dealer\n",
    "repeated_header": with_line(30, csv_of().splitlines()[0]),
    "heading_on_two_lines": f'"A title,\nand more"\n\n{csv_of()}'.replace(
        ",Größe (m)", ',"Größe\n(m)"'
    ),
    "long_preamble": "# Exported by a program, at length\n" * 40 + csv_of(sep=";"),
    "quoted": csv_of(quoting=1),
    "spaces": csv_of(sep="|").replace("|", " | "),
    "trailing_delimiter": csv_of().replace("\n", ",\n").replace(",\n", "\n", 1),
    "marks_for_missing": csv_of(na_rep="?"),
    "thousands": csv_of(with_weights_as("{:,.2f}".format)),
    "european_money": csv_of(with_weights_as(lambda n: f"{as_european(n)} €"), sep=";"),
    "quoted_decimal_commas": csv_of(decimal=","),
    "day_first": csv_of(date_format="%d.%m.%Y").replace("True", "TRUE").replace("False", "FALSE"),
    "month_names": csv_of(date_format="%d %b %Y"),
    "with_an_index": CLEAN.to_csv(),
    "old_mac": csv_of(lineterminator="\r"),
}


def assert_same_as_clean(name, *overrides):
    CLEAN.to_csv("clean.csv", index=False)
    found, clean = data_of(*table(name, LABEL, *overrides)), data_of(*table("clean.csv", LABEL))
    assert found.classes == clean.classes == ["007", "None", "small"]
    for split in ("train", "validation", "test"):
        assert torch.equal(found.splits[split].inputs, clean.splits[split].inputs)
        assert torch.equal(found.splits[split].targets, clean.splits[split].targets)


@pytest.mark.parametrize("way", SAVED)
def test_however_a_file_is_saved_it_gives_the_same_samples(folder, way):
    content = SAVED[way]
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert_same_as_clean("t.csv")


def test_workbooks_parquet_and_packed_files_give_the_same_samples(folder):
    with pd.ExcelWriter("t.xlsx") as workbook:
        pd.DataFrame({"Read me": ["These are cars"]}).to_excel(workbook, sheet_name="Notes")
        CLEAN.to_excel(workbook, sheet_name="Cars", index=False, startrow=2, startcol=1)
        workbook.sheets["Cars"]["A1"] = "Cars of 2020"
    CLEAN.astype({"colour": "category", "doors": "Int8"}).to_parquet("t.parquet")
    CLEAN.to_csv("t.csv.gz", index=False)
    for name in ("t.xlsx", "t.parquet", "t.csv.gz"):
        assert_same_as_clean(name)


def test_an_old_windows_file_asks_for_its_encoding(folder):
    CLEAN.to_csv("t.csv", index=False, encoding="cp1252")
    assert "line 1 is not utf-8" in refusal(*table("t.csv", LABEL))
    assert_same_as_clean("t.csv", "dataset.encoding=cp1252")


def test_features_worked_by_hand_come_from_the_training_rows_alone(folder):
    (folder / "a.csv").write_text("size,kind,site,y\n1,b,x,no\n3,a,x,yes\n,a,x,no\n2,,x,yes\n")
    (folder / "b.csv").write_text("Y;kind;size;site\nyes;new;1002,5;z\nno;b;;z\n")
    data = data_of(
        *table("a.csv", "dataset.label=y", "dataset.test_path=b.csv"), "training.validation=0"
    )
    z = np.sqrt(1.5)  # the sizes 1, 2 and 3 lie 1/z apart from their mean, in the root mean square
    # The size and whether it is missing; then a, b, and whether the kind is missing.
    training = [[-z, 0, 0, 1, 0], [z, 0, 1, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 1]]
    np.testing.assert_allclose(data.scaled(data.train.inputs), training, rtol=1e-6)
    np.testing.assert_allclose(
        data.test.inputs, [[1000.5 * z, 0, 0, 0, 0], [0, 1, 0, 1, 0]], rtol=1e-6
    )
    assert (data.classes, data.test.targets.tolist()) == (["no", "yes"], [1, 0])
    assert "constant, and left out: 'site'" in data.note


def test_codes_stay_themselves_where_a_file_holds_only_digits(folder):
    (folder / "a.csv").write_text("code,y\n007,NA\nA1,01\n007,1\nA1,?\n")
    (folder / "b.csv").write_text("code,y\n007,01\n")
    both = table("a.csv", "dataset.label=y", "dataset.test_path=b.csv")
    data = data_of(*both, "training.validation=0")
    assert (data.classes, data.test.inputs.tolist()) == (["01", "1", "NA"], [[1, 0]])


def test_amounts_are_the_same_from_any_two_files(folder):
    CLEAN[:45].to_parquet("a.parquet")
    CLEAN[:45].to_csv("a.csv", index=False)
    CLEAN[45:].to_csv("b.csv", index=False, sep=";", decimal=",")
    with_weights_as("${:,.2f}".format)[45:].to_csv("money.csv", index=False)
    for training, test in ("a.parquet", "b.csv"), ("a.csv", "money.csv"):
        data = data_of(*table(training, "dataset.label=weight", f"dataset.test_path={test}"))
        amounts = data.task.for_storing(data.test.targets.numpy())
        np.testing.assert_allclose(amounts[:, 0], CLEAN.weight[45:], atol=0.01)
        assert "and skipped 3 rows that have no label" in data.note


def test_ids_and_copies_of_the_label_are_named_and_left_out(folder):
    y = RANDOM.normal(size=ROWS)
    suspects = {
        "row": np.arange(ROWS) + 1,
        "customerID": RANDOM.permutation(10**6)[:ROWS],
        "email": [f"person{n}@example.org" for n in range(ROWS)],
        "in_cents": 100 * y,
    }
    CLEAN[["weight", "doors"]].assign(
        **suspects, y=y, sign=y > 0, word=np.where(y > 0, "up", "down")
    ).to_csv("t.csv", index=False)
    amounts = data_of(*table("t.csv", "dataset.label=y", "dataset.drop=[sign,word]"))
    assert list(amounts.encoding.suspects) == list(suspects)
    assert "'in_cents' is a copy of the label, and is left out" in amounts.note
    classes = data_of(*table("t.csv", "dataset.label=word", "dataset.keep=row"))
    assert list(classes.encoding.suspects) == ["customerID", "email", "sign"]


@pytest.mark.parametrize(
    ("content", "overrides", "said"),
    [
        (
            csv_of(),
            ["dataset.label=color"],
            "Did you mean 'colour'? Choose from: Größe (m), colour",
        ),
        (csv_of(), [LABEL, "dataset.drop=wieght"], "column in dataset.drop 'wieght'"),
        (csv_of(), ["dataset.label=colour", "dataset.task=regression"], "'colour' should hold"),
        (with_line(7, "12o.5,2,red,2020-01-01,True,small"), [LABEL], "but has '12o.5'"),
        (with_line(7, "inf,2,red,2020-01-01,True,small"), [LABEL], "infinite"),
        (
            with_line(7, "1,5,2,red,2020-01-01,True,small"),
            [LABEL],
            "has 7 cells, but the header has 6",
        ),
        ("a;y\n" + "1.234;x\n987;z\n" * 9, ["dataset.label=y"], "'1.234' in column 'a' could have"),
        ("a,y\n" + "01/02/2024,x\n03/04/2024,z\n" * 9, ["dataset.label=y"], "the day or the month"),
        (with_line(7, "1,2,red,2020-01-01,True,Small"), [LABEL], "'Small' look like one class"),
        ("a,y\n1,\0\n", ["dataset.label=y"], "it is not text"),
        ("a,a,y\n1,2,x\n", ["dataset.label=y"], "two columns are named 'a'"),
        (
            "a,y\n" + "x,1.5\nz,2\n" * 9 + "Total,31.5\n",
            ["dataset.label=y"],
            "'Total', looks like no",
        ),
        (
            "a,y\n" + "".join(f"{n % 7},{n}\n" for n in range(50)),
            ["dataset.label=y"],
            "dataset.task",
        ),
        ("a,y\n", ["dataset.label=y"], "no rows below its header"),
        ("", ["dataset.label=y"], "it is empty"),
        (
            "a,b,y\n" + "".join(f"c{n % 1500},{n % 7},{n % 2}\n" for n in range(6000)),
            ["dataset.label=y"],
            "categories, and the limit is 1,000",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_wrong_is_named(folder, content, overrides, said):
    (folder / "t.csv").write_text(content)
    message = refusal(*table("t.csv", *overrides))
    assert said in message
    assert "t.csv" in message


def test_a_column_may_change_its_type_far_down_a_file(folder, monkeypatch):
    monkeypatch.setattr(parts, "BYTES_IN_A_PART", 500)
    for name, last in ("same.csv", "7"), ("fraction.csv", "7.5"), ("typed.csv", "$7.5"):
        (folder / name).write_text("a,y\n" + "1,x\n2,z\n" * 200 + f"{last},x\n")
        dataset = runs_of(*table(name, "dataset.label=y"))[0].experiment.dataset
        assert load_samples(dataset, folder).table.a.sum() == 600 + float(last.lstrip("$"))


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (csv_of(), "utf-8"),
        (
            "Cars\n\n" + csv_of(sep=";", decimal=",", lineterminator="\r\n") + "\n" * 900,
            "utf-8-sig",
        ),
        (csv_of(lineterminator="\r"), "utf-8"),
        (csv_of(), "utf-16"),
        (csv_of(CLEAN.replace("red", "red\n1,2,3,4,5,6\n")), "utf-8"),
        (csv_of().replace("red", 'red 5"'), "utf-8"),
    ],
    ids=["plain", "from Excel", "old Mac", "UTF-16", "line ends in cells", "stray quotes"],
)
def test_a_file_read_in_parts_is_the_file_read_whole(folder, monkeypatch, content, encoding):
    (folder / "t.csv").write_bytes(content.encode(encoding))
    dataset = runs_of(*table("t.csv", LABEL))[0].experiment.dataset
    whole = read_sheet(folder / "t.csv", dataset).frame
    assert len(whole) == ROWS
    for size in range(200, 800, 67):
        monkeypatch.setattr(parts, "BYTES_IN_A_PART", size)
        in_parts = read_sheet(folder / "t.csv", dataset).frame
        pd.testing.assert_frame_equal(in_parts, whole, check_categorical=False)


def test_a_row_that_has_lost_a_cell_is_named_in_any_part(folder, monkeypatch):
    monkeypatch.setattr(parts, "BYTES_IN_A_PART", 500)
    rows = "1.5,3,x\n2.5,4,z\n" * 200
    (folder / "t.csv").write_text(f"a,b,y\n{rows}7.5,x\n{rows}")
    assert "2 cells, but the header has 3: '7.5,x'" in refusal(*table("t.csv", "dataset.label=y"))


def test_too_many_cells_are_refused_before_they_are_parsed(folder, monkeypatch):
    CLEAN.to_csv("t.csv", index=False)
    CLEAN.to_parquet("t.parquet")
    monkeypatch.setattr(columns, "MOST_CELLS", 100)
    monkeypatch.setattr(delimited, "_parsed", None)
    for name in ("t.csv", "t.parquet"):
        assert "over the limit of 100 cells" in refusal(*table(name, LABEL))


def test_a_loaded_model_takes_a_dataframe(folder):
    CLEAN[:45].to_csv("a.csv", index=False)
    CLEAN[45:].to_csv("b.csv", index=False)
    runs = runs_of(*table("a.csv", LABEL, "dataset.test_path=b.csv"), "training.epochs=3")
    (record,) = train_here(runs, options_for(folder, save_weights=True))
    model = load(record.folder)
    inputs = model.preprocess(pd.read_csv("b.csv").iloc[:, ::-1])
    assert torch.equal(inputs, model.preprocess(CLEAN[45:]))
    assert model(inputs).argmax(1).tolist() == record.test_answers().predictions.tolist()
    with pytest.raises(ValueError, match="needs the column 'doors'"):
        model.preprocess(CLEAN.drop(columns="doors"))


def test_the_id_follows_the_content_of_both_files_and_not_their_place(folder):
    def run_id(name):
        forget_users_files(folder)
        return runs_of(*table("a.csv", LABEL, f"dataset.test_path={name}"))[0].id

    for name, rows in {"a.csv": 45, "b.csv": 9, "moved.csv": 9, "other.csv": 8}.items():
        CLEAN[:rows].to_csv(name)
    assert run_id("b.csv") == run_id("moved.csv") != run_id("other.csv")


def test_names_of_columns_stay_text(multiact, folder):
    labels = ["=1+1", "<b>"]
    CLEAN.rename(columns=dict(zip(["used", "doors"], labels, strict=True))).to_csv("t.csv")
    finished = multiact(*table("t.csv", "dataset.label==1+1,<b>"), *TINY, "name=t")
    assert finished.status == 0, finished.err
    assert set(pd.read_csv("outputs/t/summary.csv")["dataset.label"]) == {"'=1+1", "<b>"}
    assert "<b>" not in (folder / "outputs/t/table.md").read_text()
    assert "dataset.label=&lt;b&gt;" in (folder / "outputs/t/report.html").read_text()
