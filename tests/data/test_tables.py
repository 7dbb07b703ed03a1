"""CSV files: however one is saved, it gives pandas's reading of the clean one, or is refused."""

import csv
import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def make_frame(seed, rows=12):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "body mass": random.normal(size=rows).round(random.integers(1, 6)),
            "price": random.uniform(-3e4, 3e6, rows).round(2),
            "kind": np.resize(["zebra, plains", "élan", 'the "gnu"', "a;b|c"], rows),
            "größe": random.integers(-5, 30000, rows),
            "ratio": 10 ** random.uniform(-9, 20, rows),
        }
    )


def plain(frame, **options):
    return frame.to_csv(**{"index": False, **options})


def grouped(frame, marks):
    """With marks between thousands: `marks` stand in for the comma and the point."""
    swap = str.maketrans(dict(zip(",.", marks, strict=True)))
    numbers = {
        name: [f"{value:,}".translate(swap) for value in frame[name]]
        for name in frame.columns.drop("kind")
    }
    return plain(frame.assign(**numbers), sep="," if marks == ",." else ";")


def one_label_in_capitals(frame):
    frame = frame.copy()
    frame.loc[1, "kind"] = "ÉLAN"
    return plain(frame)


WAYS = {
    "plain": plain,
    "semicolons": lambda f: plain(f, sep=";"),
    "tabs": lambda f: plain(f, sep="\t"),
    "bars": lambda f: plain(f, sep="|"),
    "spaces": lambda f: plain(f, sep=" "),
    "runs of spaces and tabs": lambda f: (
        plain(f, sep="~", quoting=csv.QUOTE_NONNUMERIC)
        .replace('~"', '\t"')
        .replace("~", "   ")
        .replace("\n", " \n")
    ),
    "a column twice": lambda f: plain(pd.concat([f, f.price], axis=1)),
    "spaces, with NumPy's header": lambda f: "# " + plain(f, sep=" "),
    "decimal commas": lambda f: plain(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: plain(f, decimal=","),
    "thousands commas": lambda f: grouped(f, ",."),
    "thousands points": lambda f: grouped(f, ".,"),
    "thousands spaces": lambda f: grouped(f, "\N{NO-BREAK SPACE},"),
    "all quoted": lambda f: plain(f, quoting=csv.QUOTE_ALL),
    "spaces after commas": lambda f: plain(f, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "byte-order mark": lambda f: plain(f).encode("utf-8-sig"),
    "UTF-16": lambda f: plain(f, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda f: plain(f).encode("utf-16-be"),
    "Windows-1252": lambda f: plain(f, sep=";", decimal=",").encode("cp1252"),
    "accents apart": lambda f: unicodedata.normalize("NFD", plain(f)),
    "CR": lambda f: plain(f, lineterminator="\r"),
    "no last line end": lambda f: plain(f).rstrip(),
    "gzip": lambda f: gzip.compress(plain(f).encode()),
    "capitals": lambda f: plain(f.rename(columns=str.upper)),
    "a label in capitals": one_label_in_capitals,
    "title": lambda f: "Herd, by kind\n\n" + plain(f, sep=";", decimal=","),
    "padded title": lambda f: "Herd,,,,\nSorted by,kind,,,\n,,,,\n" + plain(f),
    "details": lambda f: "Herd,north,field,7,x\n\n" + plain(f),
    "names of groups": lambda f: "size,money,animal,size,size\n" + plain(f),
    "CR CR LF": lambda f: plain(f, lineterminator="\r\r\n"),
    "sep line": lambda f: "sep=;\n" + plain(f, sep=";"),
    "empty rows": lambda f: plain(f).replace("\n", "\n\n,,,,\n \n"),
    "trailing separators": lambda f: plain(f, lineterminator=",\n"),
    "index": lambda f: plain(f, index=True),
    "index saved twice": lambda f: plain(f.reset_index(names="Unnamed: 0"), index=True),
    "dates": lambda f: plain(f.assign(day=pd.date_range("2024-01-30", periods=len(f)))),
    "Markdown": lambda f: f"```csv\n{plain(f)}```\n",
}


def save(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path.name


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_save_a_table(probe, tmp_path, way):
    for seed in range(3):
        frame = make_frame(seed)
        got = probe.load(save(tmp_path / "t.CSV", WAYS[way](frame)), label=["Kind"])
        kinds = frame.pop("kind").astype("category").cat
        assert_array_equal(got["train_x0"], frame.to_numpy("float64").astype("float32"))
        assert_array_equal(got["train_y0"], kinds.codes)
        assert got["classes"] == list(kinds.categories)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("1.5,2,n\n3,4,y\n5,6,n\n", "has no header"),
        ("a,label\n", "has a header, in row 1, but no rows"),
        ("1.5,2,cat\n3,4,dog\n", "has no header"),
        ("a,b,label\n1,2,0\n3,1\n", "row 3, column 'label': the cell is missing"),
        ("a,label\n1,5,0\n2,5,1\n", "row 2, column 3: '0' is under no name"),
        ("a,label\n1,0\ninf,1\n", "row 3, column 'a': 'inf' is not a finite number"),
        ("a,label\n1,0\n1e39,1\n", "row 3, column 'a': '1e39' is too large"),
        ("a,label\n1,0\n2 kg,1\n3,1\n", "row 3, column 'a': '2 kg' is not a finite number"),
        ("a,b,label\n1,red,0\n2,red,1\nx,red,1\n", "row 4, column 'a': 'x' is not a number"),
        ("a,b,label\n1,red,0\n1,red,1\n", "has no column that a model could learn from"),
        ("a,label\n1,\n2,NA\n", "no row has a label in 'label'"),
        ("a,label,\n1,0,\n2,5,1\n", "row 3, column 3: '1' is under no name"),
        ("p,x,s\ne,x,s\np,b,y\n", "if it is data, add --no-header"),
        ("$5,cat\n$7,dog\n$9,dog\n", "if it is data, add --no-header"),
        ("n,a,label\nA,9,1\nB,8,0\nC,7,1\nSumme,24,2\n", "row 5, which starts with 'Summe', is"),
        ("n,a,label\nA,$9,1\nB,$8,0\nC,$7,1\n,$24,\n", "row 5, which starts with '', is a row of"),
        ("a,label\n9,10\n8,30\n7,20\n24,60\n", "is a row of totals"),
        ("a;label\n1,234;0\n", "row 2, column 'a': '1,234' is ambiguous"),
        ("a;label\n1.234;0\n", "row 2, column 'a': '1.234' is ambiguous"),
        ('a,label\n"1,234",0\n', "row 2, column 'a': '1,234' is ambiguous"),
        ("a;label\n1.5;0\n1,5;0\n", "row 3, column 'a': '1,5' has another decimal mark"),
        ("a,label\n1,0\n2,1\n3,one\n", "row 4, column 'label': 'one' is not a number"),
        ("a,a,label\n1,2,0\n", "both column 1 and column 2 are named 'a'"),
        ("a,,label\n1,2,0\n", "column 2 has values but no name"),
        ("text,label\nhi,x\ntext,label\nho,y\n", "row 3 repeats the header"),
        (",a,label\n0,1,0\n1,2,1\nTotal,3,1\n", "row 4, column 1: 'Total' starts a row of totals"),
        (",a,label\n0,1,0\n1,2,1\nmean,1.5,0.5\n", "row 4, column 1: 'mean' starts a row of"),
        ('text,label\n"a\nb",0\n"c,1\n', "row 3 (line 4), column 1: the cell opens a quote"),
        ("text,label\nhi,1\nho,1\nha,0\nTotal:,2\n", "row 5, column 'text': 'Total:' starts a"),
        (
            'text,label\nhi,1\n"ho,0\nha,1\nsize 5",0\n',
            "row 3, column 'text': the quote that starts",
        ),
        ('label\ttext\nx\t"hi\ny\tsize 5"\ny\tho\n', "swallows 2 lines that look like rows"),
        ('text\n"hi\nho\nsize 5"\nha\n', "with one column nothing tells them from rows"),
        ("superb\ndull film\nfine\n", "'superb' could be the column's name or the first text"),
        ("good film,target\nbad film,other\nfine,target\n", "has no header"),
        ("0,1\n0,0\n1,1\n1,0\n", "has no header"),
        ("2024-01-01,rain\n2024-01-02,sun\n", "has no header"),
        ("a,b\n1,1\n,\n3,3\n", "row 3 is empty, and without it the predictions"),
        ("a\n1\n\n3\n", "row 3 is empty, and without it the predictions"),
        ("a,label\n1,\0\n", "line 2 has a zero byte"),
    ],
)
def test_what_could_be_misread_is_refused(probe, tmp_path, content, cause):
    message = probe.refuse_load(save(tmp_path / "t.csv", content))
    assert message.startswith("t.csv: ")
    assert cause in message


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("sentence,y\nhi,other\nho,other\nha,target\nhe,other\n", 4),
        ("sentence,y\nhi,other\n\nha,target\nhe,target\n", 3),
        ("word,y\nhi,0\ntext,1\nclass,0\n", 3),
        ("a,y\n1,other\n\n2,target\n3,other\n", 3),
        ("label,a,b\ngood,1,2\npoor,5,1\naverage,4,9\n", 3),
        ("text,label\nkind,1\nnice,1\nmean,0\n", 3),
        ('text,label\n"Dear Bob, hi\nbye",1\n"Two\n\nparts",0\n', 2),
        ("n,a,label\nA,1,0\nB,1,1\nC,1,0\nD,3,1\n", 4),
        ("n,a,label\nA,30,0\nB,0,1\nC,0,0\nD,30,1\n", 4),
        ("text,label,,\nhi,0,,\nho,1,a remark,\n", 2),
        ("a,b\n1,1\n\n3,3\n,\n,\n", 2),
        ("a\r\r\n1\r\r\n3\r\r\n", 2),
    ],
)
def test_every_row_of_data_stays_one(probe, tmp_path, content, rows):
    assert len(probe.load(save(tmp_path / "t.csv", content))["train_x0"]) == rows


def test_a_label_is_not_taken_for_its_columns_name(probe, tmp_path):
    name = save(tmp_path / "t.csv", "39,?,low\n50,7,high\n38,2,low\n")
    assert "has no header: its first row looks like data ('39'" in probe.refuse_load(
        name, label=["low"]
    )
    name = save(tmp_path / "t.csv", "message,spam\nhi,ham\nwin,spam\n")
    assert_array_equal(probe.load(name, label=["spam"])["train_y0"], [0, 1])


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("cp932", ["いぬ", "ねこ"]),
        ("cp1253", ["γάτα", "σκύλος"]),
        ("cp1250", ["kočka", "kůň"]),
        ("cp1254", ["kuş", "köpek"]),
        ("cp1252", ["gnu", "élan"]),
        ("cp1252", ["año", "niño"]),
    ],
)
def test_a_code_page_is_found_and_told(probe, tmp_path, encoding, classes):
    rows = "".join(f"{i},{classes[i % 2]}\n" for i in range(20))
    got = probe.load(save(tmp_path / "t.csv", f"a,label\n{rows}".encode(encoding)))
    assert got["classes"] == classes
    assert "is not in UTF-8" in probe.messages


def test_a_doubtful_code_page_is_refused(probe, tmp_path):
    rows = "".join(f"{i},{['fehér', 'idős'][i % 2]}\n" for i in range(20))
    name = save(tmp_path / "t.csv", f"a,label\n{rows}".encode("cp1250"))
    assert "its encoding is ambiguous" in probe.refuse_load(name)


def test_many_numbers_with_three_digits_after_the_mark_are_thousands(probe, tmp_path):
    values = [950, *range(1001, 9000, 700)]
    for separator, mark in (",", ","), (";", "."):
        rows = "".join(f'"{value:,}"'.replace(",", mark) + f"{separator}0\n" for value in values)
        got = probe.load(save(tmp_path / "t.csv", f"a{separator}label\n{rows}"))
        assert_array_equal(got["train_x0"][:, 0], values)


def test_the_decimal_mark_can_be_named(probe, tmp_path):
    name = save(tmp_path / "t.csv", "a;label\n1,234;0\n")
    assert probe.load(name, decimal="point")["train_x0"] == 1234
    assert probe.load(name, decimal="comma")["train_x0"] == np.float32(1.234)


@pytest.mark.parametrize(
    ("units", "unused", "expected"),
    [
        ("1.234", ("2,5", ""), 1234),
        ("1,234", ("2.5", "3"), 1234),
        ("1.234", ("2,5", "see above"), 1.234),
    ],
)
def test_an_unused_column_of_numbers_tells_the_decimal_mark(
    probe, tmp_path, units, unused, expected
):
    rows = "".join(f"{units}\t{cell}\t0\n" for cell in unused)
    name = save(tmp_path / "t.tsv", "units\tprice\tlabel\n" + rows)
    assert_allclose(probe.load(name, features=["units"])["train_x0"], expected, rtol=1e-6)


def test_limits(probe, tmp_path):
    assert "limit of 100000 columns" in probe.refuse_load(save(tmp_path / "t.csv", "a," * 150_000))
    long_cell = save(tmp_path / "t.csv", f"text,label\n{'a' * 5_000_000},1\n")
    assert "row 2, column 1: the cell is longer than the limit" in probe.refuse_load(long_cell)
    bomb = save(tmp_path / "t.csv.gz", gzip.compress(b"1,2\n" * 1_000_000) * 2000)
    assert "compression bomb" in probe.program("load", bomb, "out.npz", "{}", status=2).stderr


def test_chosen_columns_and_several_labels(probe, tmp_path):
    frame = make_frame(0).assign(flag=lambda f: f.price > 1e6)
    name = save(tmp_path / "t.csv", plain(frame))
    got = probe.load(name, features=["flag", "body_mass"], label=["ratio", "price"])
    assert_array_equal(got["train_x0"], frame[["flag", "body mass"]].to_numpy("float32"))
    assert_array_equal(got["train_y0"], frame[["ratio", "price"]].to_numpy("float32"))
    assert "has no column 'prize'; did you mean 'price'?" in probe.refuse_load(
        name, label=["prize"]
    )
    assert "both an input and the label" in probe.refuse_load(
        name, label=["price"], features=["price"]
    )


def test_a_careless_letter_case_keeps_the_order_of_classes(probe, tmp_path):
    got = probe.load(save(tmp_path / "t.csv", "a,label\n1,GOOD\n2,bad\n3,good\n"))
    assert_array_equal(got["train_y0"], [1, 0, 1])
    assert "'GOOD' and 'good' are taken as one class" in probe.messages


def test_numbered_columns_are_a_header(probe, tmp_path):
    values = np.arange(12.0).reshape(4, 3) + 0.5
    got = probe.load(save(tmp_path / "t.csv", pd.DataFrame(values).to_csv()), label=["2"])
    assert_array_equal(got["train_x0"], values[:, :2])


@pytest.mark.parametrize("stratify", [False, True])
def test_statistics_come_from_the_training_rows(probe, tmp_path, stratify):
    frame = make_frame(1, rows=20).assign(ratio=7.0).sort_values("kind", ignore_index=True)
    name = save(tmp_path / "t.csv", plain(frame))
    got = probe.load(name, label=["kind"], normalize=True, validation_split=0.2, stratify=stratify)
    training = frame.groupby("kind").head(4) if stratify else frame.head(16)
    training = training.drop(columns="kind")
    expected = (frame.drop(columns="kind") - training.mean()) / training.std(ddof=0).replace(0, 1)
    assert_allclose(got["train_x0"], expected, atol=1e-5)
    assert_allclose(got["preprocessing"]["mean"], training.mean(), rtol=1e-6)


def test_arrays_are_normalised_along_their_last_axis(probe, tmp_path):
    x = np.random.default_rng(0).normal(3, 2, size=(9, 4, 2))
    np.savez(tmp_path / "d.npz", x_train=x[:6], x_test=x[6:])
    got = probe.load("d.npz", normalize=True)
    assert_allclose(got["test_x0"], (x[6:] - x[:6].mean((0, 1))) / x[:6].std((0, 1)), atol=1e-5)


@pytest.mark.parametrize(("window", "horizon"), [(1, 1), (4, 1), (3, 5), (2, 0)])
def test_windows(probe, tmp_path, window, horizon):
    days = pd.date_range("2024-01-01", periods=20, name="day")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), days, ["load", "heat"])
    options = {"label": ["load"], "window": window, "horizon": horizon}
    name = save(tmp_path / "t.csv", frame.to_csv())
    got = probe.load(name, **options, normalize=True, validation_split=0.25)

    count = 20 - window - horizon + 1
    inputs = frame if horizon > 0 else frame[["heat"]]
    training = inputs.head(int(count * 0.75) + window - 1)
    inputs = (inputs - training.mean()) / training.std(ddof=0)
    assert_allclose(got["train_x0"], [inputs[i : i + window] for i in range(count)], atol=1e-5)
    assert_array_equal(got["train_y0"], frame.load.tail(count).astype("float32"))
    assert probe.messages == ""

    newest_first = save(tmp_path / "t.csv", frame[::-1].to_csv())
    again = probe.load(newest_first, **options, normalize=True, validation_split=0.25)
    assert_array_equal(again["train_x0"], got["train_x0"])
    assert_array_equal(again["train_y0"], got["train_y0"])
    assert "has 20 rows, but one window" in probe.refuse_load(name, **{**options, "window": 21})


def load_series(probe, times, load="load"):
    """The value of each row is its place in time. Returns those that are forecast."""
    rows = "".join(f"{time};{value}\n" for value, time in times)
    header = "date;hour;v\n" if ";" in times[0][1] else "date;v\n"
    name = save(probe.folder / "t.csv", header + rows)
    return getattr(probe, load)(name, label=["v"], features=["v"], window=1)


@pytest.mark.parametrize(
    ("form", "step"),
    [
        *((form, "5D") for form in ("%Y/%m/%d", "%d.%m.%Y", "%-m/%-d/%y", "%Y%m%d", "%s")),
        *((form, "5D") for form in ("%-d %b %Y", "%A, %B %-d, %Y", "%d-%b-%y")),
        *((form, "MS") for form in ("%Y-%m", "%b %Y", "%m/%Y", "%d/%m/%Y", "%b-%y")),
        *((form, "5h") for form in ("%Y-%m-%dT%H:%M:%S+01:00", "%m/%d/%Y %I:%M %p", "%F;%R")),
        *((form, "5D") for form in ("%F %T CET", "%Y年%-m月%-d日")),
        ("%G-W%V", "7D"),
        ("%Y", "YS"),
        ("%H:%M", "2h"),
    ],
)
def test_a_series_runs_forward_however_it_is_listed(probe, form, step):
    days = pd.date_range("1999-12-20", periods=30, freq=step).to_pydatetime()
    times = list(enumerate(day.strftime(form) for day in days))
    for listed in times, times[::-1]:
        assert_array_equal(load_series(probe, listed)["train_y0"], range(1, 30))
        assert probe.messages == ""


def test_a_series_may_repeat_the_hour_when_the_clocks_go_back(probe):
    local = pd.date_range("2024-10-27", periods=24, freq="15min", tz="Europe/Berlin")
    times = list(enumerate(local.strftime("%F %R")))
    for listed in times, times[::-1]:
        assert_array_equal(load_series(probe, listed)["train_y0"], range(1, 24))


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        ("2024-01-01 2024-01-03 2024-01-02 2024-01-04", "row 4, column 'date': the date is out of"),
        ("2024-01-03 2024-01-02 2024-01-02 2024-01-01", "has the time of the one above"),
        ("01/03/2024 02/02/2024 03/01/2024", "depending on which number is the day"),
        ("3.Mai.2024 2.Mai.2024 1.Mai.2024", "the times cannot be read"),
        ("13/01/2024 01/13/2024 12/01/2024", "the times cannot be read"),
    ],
)
def test_a_series_without_one_order_is_refused(probe, dates, cause):
    assert cause in load_series(probe, list(enumerate(dates.split())), "refuse_load")


@pytest.mark.parametrize(
    ("name", "form", "cause"),
    [
        ("opened", "170000000{}", "the numbers fall"),
        ("Jahr", "202{}", "the numbers fall"),
        ("time_s", "{}.5", "the numbers fall"),
        ("Woche", "{}", "the numbers fall"),
        ("Fecha", "{} ene 2024", "the times cannot be read"),
    ],
)
def test_a_series_that_may_run_backwards_is_refused(probe, tmp_path, name, form, cause):
    rows = "".join(f"{form.format(i)},{i % 2}\n" for i in (4, 3, 2, 1))
    table = save(tmp_path / "t.csv", f"{name},label\n{rows}")
    assert cause in probe.refuse_load(table, features=["label"], window=1)


def test_a_series_keeps_no_gap_for_an_empty_row(probe, tmp_path):
    name = save(tmp_path / "t.csv", "a,label\n1,1\n,\n3,3\n4,4\n")
    assert "row 3 is empty, and without it the steps" in probe.refuse_load(name, window=1)
