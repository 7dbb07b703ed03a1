"""Each kind of column becomes the features that pandas and NumPy make of it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROWS = 60
TRAINING = 45


def load(probe, cells, **options):
    """Beside a category, so that the table is not one of plain numbers."""
    size = len(next(iter(cells.values())))
    frame = pd.DataFrame({**cells, "side": np.resize(["l", "r"], size), "label": 0.5})
    frame.to_csv(probe.folder / "t.csv", index=False)
    usual = {"validation_split": 1 - TRAINING / ROWS, "categorical": ["side"]}
    got = probe.load("t.csv", **usual | options)
    return got["train_x0"][:, :-3], got["preprocessing"]["columns"]


@pytest.mark.parametrize("seed", range(3))
def test_gaps_get_the_training_median_and_a_flag(probe, seed):
    random = np.random.default_rng(seed)
    values = pd.Series(np.arange(ROWS) + random.normal(size=ROWS).round(2))
    gaps = random.permutation(TRAINING)[:12]
    cells = values.astype(object)
    cells[gaps] = ["", " ", "NA", "?", "n/a", "NULL", "-", ".", "unknown", *["Not rated"] * 3]
    values[gaps] = np.nan
    x, _ = load(probe, {"a": cells})
    expected = [values.fillna(values[:TRAINING].median()), values.isna()]
    assert_allclose(x, np.transpose(expected), rtol=1e-6)


@pytest.mark.parametrize(
    "written",
    [
        lambda v: f"-${-v:,.2f}" if v < 0 else f"${v:,.2f}",
        lambda v: f"({-v:,.2f})" if v < 0 else f"{v:,.2f}",
        lambda v: f"{v:.2f} €".replace(".", ","),
        lambda v: f"{-v:.2f}-" if v < 0 else f"{v:.2f}",
        lambda v: f"{v}%",
        lambda v: f"{v} km/h",
    ],
)
def test_amounts(probe, written):
    values = np.random.default_rng(0).uniform(-3000, 3000, ROWS).round(2)
    assert_allclose(load(probe, {"a": list(map(written, values))})[0][:, 0], values, rtol=1e-6)


def test_percentages_that_have_lost_their_sign(probe):
    cells = ["12%", "0.4%", "0.5", "30", "7%"]
    assert_allclose(load(probe, {"a": cells})[0][:, 0], [12, 0.4, 0.5, 30, 7], rtol=1e-6)
    (probe.folder / "t.csv").write_text("a,label\n12%,1\n0.25,2\n3%,3\n7%,4\n")
    assert "row 3, column 'a': '0.25' is ambiguous" in probe.refuse_load("t.csv")


def test_lakhs_and_crores(probe):
    cells = ["₹1,23,456.50", "₹1,23,45,678", "₹12,345", "₹950"]
    assert_array_equal(load(probe, {"a": cells})[0][:, 0], [123456.5, 12345678, 12345, 950])


def test_codes_that_differ_only_in_their_nineteenth_digit(probe):
    codes = [str(1_234_567_890_123_456_780 + i) for i in range(3)]
    x, columns = load(probe, {"a": codes * 20}, categorical=["a", "side"])
    assert columns[0]["values"] == codes
    assert_array_equal(x[:, :3], np.eye(3)[[0, 1, 2] * 20])


def test_rare_unseen_and_missing_categories(probe):
    cells = ["red", "Blue", " BLUE.", "NA"] * 11 + ["once"] + ["held out"] * 15
    x, columns = load(probe, {"a": cells}, normalize=True)
    assert columns[0] == {"name": "a", "kind": "category", "flag": True, "values": ["blue", "red"]}
    assert_array_equal(x, np.eye(4)[[1, 0, 0, 3] * 11 + [2] * 16])


def test_the_limit_on_categories(probe):
    cells = [f"v{i}" for i in range(1100)] * 2 + ["v999"]
    _, columns = load(probe, {"a": cells}, validation_split=0)
    assert len(columns[0]["values"]) == 1000 and "v999" in columns[0]["values"]


@pytest.mark.parametrize("form", ["%F %T", "%d.%m.%Y %R", "%m/%d/%y %I:%M %p", "%b %-d, %Y %R"])
def test_dates_become_their_parts(probe, form):
    days = pd.Series(pd.date_range("2019-11-20", periods=ROWS, freq="247h")).dt
    x, columns = load(probe, {"when": [day.strftime(form) for day in days.to_pydatetime()]})
    assert columns[0]["parts"] == ["year", "month", "day", "weekday", "hour", "time"]
    assert_allclose(x[:, 0], days.year + (days.dayofyear - 1) / 365, atol=0.01)
    parts = np.eye(12)[days.month - 1], days.day, np.eye(7)[days.weekday], np.eye(24)[days.hour]
    assert_array_equal(x[:, 1:], np.column_stack([*parts, days.hour]))


def test_sentences_become_their_words(probe):
    cells = ["A dull, dull film", "The plot is good", ""] * 15
    cells += [f"good film number {i} here" for i in range(ROWS)]
    x, columns = load(probe, {"review": cells}, validation_split=0.58)
    assert columns[0]["words"] == ["a", "dull", "film", "good", "is", "plot", "the"]
    assert_array_equal(x[[0, 2, -1]], [[1, 1, 1, 0, 0, 0, 0], [0] * 7, [0, 0, 1, 1, 0, 0, 0]])


def test_a_heavy_tail_gets_its_logarithm(probe):
    values = np.exp(np.random.default_rng(1).normal(8, 2, ROWS)).round()
    x, columns = load(probe, {"income": values})
    assert_allclose(x.T, [values, np.arcsinh(values / columns[0]["log_scale"])], rtol=1e-6)


def test_kinds(probe):
    random = np.random.default_rng(0)
    kinds = {
        "n": ("identifier", [*random.permutation(ROWS - 1), None]),
        "customerID": ("identifier", random.permutation(ROWS) * 977),
        "Name": ("identifier", [f"Smith{i}, Mrs. Ann Mary" for i in range(ROWS)]),
        "line": ("identifier", np.arange(ROWS)),
        "wealth rank": ("number", random.permutation(ROWS)),
        "year": ("number", np.arange(ROWS) + 1950),
        "area": ("number", random.permutation(ROWS) * 31),
        "amount_paid": ("number", random.permutation(ROWS) * 977),
        "day": ("date", pd.date_range("2024-01-20", periods=ROWS).strftime("%Y%m%d")),
        "OrderDate": ("date", 45322 + 3 * np.arange(ROWS)),
        "sales to date": ("number", 45322 + 3 * np.arange(ROWS)),
        "sold": ("number", np.resize([True, False], ROWS)),
        "store_id": ("category", np.resize([3, 17, 40], ROWS)),
        "place": ("category", np.resize(["02134", "94105"], ROWS)),
        "children": ("category", np.resize(["0", "1", "2", "3+"], ROWS)),
        "group": ("category", np.resize(["Market 1", "Market 2", "Decile 10"], ROWS)),
        "cabin class": ("category", np.resize([1, 2, 3], ROWS)),
        "batch": ("unused", np.full(ROWS, 7)),
        "remark": ("unused", [""] * ROWS),
    }
    cells = {name: values for name, (_, values) in kinds.items()} | {"leak": np.arange(ROWS) % 5}
    _, columns = load(probe, cells, categorical=["Cabin_Class"], ignore=["leak"])
    assert {c["name"]: c["kind"] for c in columns[:-1]} == {n: k for n, (k, _) in kinds.items()}


def test_a_saved_description_reads_a_table_however_it_is_written(probe):
    days = pd.Series(pd.date_range("2024-01-01", periods=ROWS, freq="9D")).dt
    codes = np.resize([501, 2134], ROWS)
    first = {"zip": [f"{code:05}" for code in codes], "day": days.strftime("%d/%m/%Y")}
    x, columns = load(probe, first)
    serials = [45292, 45301]
    for written in serials, *(days.strftime(form)[:2] for form in ("%d/%m/%Y", "%F", "%Y%m%d")):
        later = {"zip": np.float64(codes[:2]), "day": written}
        assert_array_equal(load(probe, later, columns=columns, validation_split=0)[0], x[:2])


def test_iso_dates_may_come_back_as_a_spreadsheet_saves_them(probe):
    days = pd.Series(pd.date_range("2024-03-05", periods=ROWS, freq="10D")).dt
    x, columns = load(probe, {"day": days.strftime("%F")})
    for form, rows in ("%d/%m/%y", 2), ("%-m/%-d/%y", 2), ("%d-%b-%y", 1), ("%d.%m.%y", 1):
        later = {"day": days.strftime(form)[:rows]}
        assert_array_equal(load(probe, later, columns=columns, validation_split=0)[0], x[:rows])
    (probe.folder / "t.csv").write_text("day,side,label\n05/03/24,l,1\n")
    assert "row 2, column 'day': '05/03/24' is ambiguous" in probe.refuse_load(
        "t.csv", columns=columns
    )


def test_rows_without_a_label_are_left_out_and_counted(probe, tmp_path):
    for labels in ("None", "", "cat", "NA", "?"), ("$1", "", "$2.5", "n/a", "-"):
        rows = "".join(f"{i},{label}\n" for i, label in enumerate(labels))
        (tmp_path / "t.csv").write_text(f"a,label\n{rows}")
        got = probe.load("t.csv")
        assert_array_equal(got["train_x0"][:, 0], [0, 2])
        assert_array_equal(got["train_y0"], [0, 1] if got["classes"] else [1, 2.5])
        assert "3 of 5 rows left out, with no label" in probe.messages


def test_a_table_without_a_header(probe, tmp_path):
    (tmp_path / "t.data").write_text("|a title\n, 2, a\n3, 4, b\n5, 6, a\n")
    got = probe.load("t.data", header=False, label=["3"])
    assert_array_equal(got["train_x0"], [[4, 1, 2], [3, 0, 4], [5, 0, 6]])
    assert "what comes before row 2 is taken for a title" in probe.messages
