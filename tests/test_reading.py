import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bertzoo
from bertzoo.data.holdout import choose_held_out
from bertzoo.data.layout import Layout
from bertzoo.data.reading import FileReader

pytestmark = pytest.mark.once
X, Y = ["Fine, really", 'She said "no"', "two\nlines", "좋은 영화"], ["good", "bad", "bad", "good"]
FRAME = pd.DataFrame({"ID": [1, 2, 3, 4], "Review": X, "Verdict": Y})


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(index=False),
        FRAME.to_csv(),
        FRAME.to_csv(index=False, sep=";"),
        FRAME.to_csv(index=False, sep="\t"),
        FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
        "\ufeff" + FRAME.to_csv(index=False) + ",,\n\n",
        "Survey of May\n\n" + FRAME.to_csv(index=False),
        "Survey of May,,\n,,\n" + FRAME.to_csv(index=False),
        FRAME.rename(columns=str.upper).to_csv(index=False),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == read(content, text="review", label="verdict") == (X, Y)


def test_other_formats(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    FRAME.to_json(tmp_path / "a.json", orient="records")
    FRAME.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1, index=False)
    for path in tmp_path.iterdir():
        assert bertzoo.read(path) == (X, Y)
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        FRAME.head(1).to_excel(book, sheet_name="Draft")
        FRAME.to_excel(book, sheet_name="Final")
    with pytest.raises(ValueError, match="--sheet: Draft, Final"):
        bertzoo.read(tmp_path / "b.xlsx")
    assert bertzoo.read(tmp_path / "b.xlsx", sheet="final", label="id") == (X, [1, 2, 3, 4])


@pytest.mark.parametrize(
    "texts", [['"Go, he said', "fine", 'and left"'], ['"Go" he said', '5" wide', '"']]
)
def test_bare_quotes_in_a_tsv_never_merge_rows(read, texts):
    content = "text\tlabel\n" + "".join(f"{text}\t{at}\n" for at, text in enumerate(texts))
    assert read(content, "data.tsv") == (texts, [0, 1, 2])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.text('ab ,;"\n\t', max_size=8).map("x{}".format), min_size=1, max_size=6),
    st.sampled_from(",;"),
)
@pytest.mark.filterwarnings("ignore:Quotes")
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, texts, separator):
    path, content = tmp_path_factory.getbasetemp() / "written.csv", io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("label", "text"), *enumerate(texts)])
    path.write_bytes(content.getvalue().encode())
    assert bertzoo.read(path) == (texts, list(range(len(texts))))


def test_quotes_that_join_lines_in_a_csv_are_reported(read):
    with pytest.warns(UserWarning, match="3 lines are 2 rows"):
        assert read('label,text\n1,"Hi\nthanks, bye"\n') == (["Hi\nthanks, bye"], [1])


def test_cells_keep_their_spelling(read):
    texts = ["NA", "null", "007", "1e5"]
    assert read("text,label\n" + "".join(f"{each},{each}\n" for each in texts)) == (texts, texts)


def test_columns_by_position_joined_and_paired(read):
    content = "a cat\tsat down\tit rested\t4,5\na dog\t\tit left\t1\n"
    assert read(content, text=[0, 1], pair=2, label="-1") == (
        [("a cat sat down", "it rested"), ("a dog", "it left")],
        [4.5, 1.0],
    )


def test_kinds_of_target(read):
    assert read("text,tags\nx,a|b\ny, b \n", multi_label="|")[1] == [["a", "b"], ["b"]]
    with pytest.warns(UserWarning, match="'YES' as 'yes'"):
        assert read("text,label\na,yes\nb,YES\nc,yes\n")[1] == ["yes"] * 3
    for first, second in (("1", "0"), ("2", "1"), ("B", "a"), ("no", "up")):
        content = f"text,option1,option2,answer\nq,yes,no,{first}\nr,up,,{second}\n"
        assert read(content, task="multiple-choice") == (
            [("q", ["yes", "no"]), ("r", ["up"])],
            [1, 0],
        )


def test_multi_labels_in_each_usual_layout(read):
    expected = [["a", "b"], [], ["b"]]
    assert read("text,a,b\nx,1,1\ny,0,0\nz,,1\n", label=["a", "b"])[1] == expected
    assert read("text,labels\nx,a|b\ny,\nz,b\n", multi_label="|", empty_labels=True)[1] == expected
    printed = pd.DataFrame({"text": list("xyz"), "labels": expected}).to_csv(index=False)
    assert read(printed, multi_label=",")[1] == expected
    hot = '{"text": "x", "labels": [0, 1, 1]}\n{"text": "y", "labels": [1, 0, 0]}'
    assert read(hot, "a.jsonl")[1] == [[1, 2], [0]]


def test_a_first_row_is_not_taken_for_a_header_on_thin_signs(read):
    body = "".join(f"it breaks when I click {times} times,bug\n" for times in range(5))
    for first in ("how do I install this thing,question\n", "how do I install this thing,docs\n"):
        with pytest.raises(ValueError, match="--no-header"):
            read(first + body, text=0, label=1)
    with pytest.warns(UserWarning, match="'Bug' as 'bug'"):
        assert len(read("crash,Bug\n" + body, text=0, label=1)[0]) == 6


def test_a_pandas_export_of_one_column(tmp_path):
    FRAME[["Review"]].to_csv(tmp_path / "a.csv")
    assert [each.x for each in FileReader(tmp_path / "a.csv", Layout(), labelled=False)] == X


def test_a_quoted_tsv_of_letters_keeps_its_rows(read):
    content = "id\ttext\tlabel\n" + '1\t"Dear team,\nplease fix"\tmail\n' * 4
    assert read(content, "a.tsv")[0] == ["Dear team,\nplease fix"] * 4


def test_a_column_has_one_role_and_an_answer_keeps_its_start(read):
    content = "question,answer,correct\nWho?,Ann,yes\n"
    assert read(content, text="question", pair="answer") == ([("Who?", "Ann")], ["yes"])
    content = "question,context,answer,answer_start\nWho?,cat or cat,cat,7\n"
    assert read(content, task="question-answering")[1] == [("cat", 7)]


@pytest.mark.parametrize(
    "content",
    [
        "1\tAnn\tB-PER\t-\n2\tleft\tO\t-\n",
        "token\ttag\nAnn\tB-PER\nleft\tO\n",
        "words\ttags\nAnn left\tB-PER O\n",
        "words\ttags\n['Ann', 'left']\t['B-PER', 'O']\n",
    ],
)
def test_tagged_sentences_in_each_usual_layout(read, content):
    assert read(content, "a.tsv", task="tagging") == ([["Ann", "left"]], [["B-PER", "O"]])


def test_conll(read):
    words = [["#", "Ann"], ["left"]], [["O", "B-PER"], ["O"]]
    assert read("#\tO\nAnn\tB-PER\n\t\nleft\tO", "a.conll") == words
    assert read("-DOCSTART- -X- O\n\n# SYM O\nAnn NNP B-PER\n\nleft VBD O\n", "a.txt") == words
    klue = "## a note\tof the set\n철\tB-PS\n \tO\n\n## another\n가\tO\n"
    assert read(klue, "a.tsv") == ([["철", " "], ["가"]], [["B-PS", "O"], ["O"]])
    lines = [("1-2", "I'm", "_"), ("1", "I", "PRON"), ("2", "'m", "AUX"), ("2.1", "x", "X")]
    conllu = "# text = I'm\n" + "".join(
        f"{n}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for n, word, tag in lines
    )
    assert read(conllu, "a.conllu") == ([["I", "'m"]], [["PRON", "AUX"]])


def test_squad(read):
    cat, the_cat = {"text": "cat", "answer_start": 4}, {"text": "the cat", "answer_start": 0}
    asked = [{"question": "Who?", "answers": answers} for answers in ([cat], [cat, the_cat], [])]
    content = json.dumps({"data": [{"paragraphs": [{"context": "the cat", "qas": asked}]}]})
    assert read(content, "a.json") == (
        [("Who?", "the cat")] * 3,
        [("cat", 4), [("cat", 4), ("the cat", 0)], None],
    )


@pytest.mark.parametrize(
    ("content", "options", "message", "mend", "rows"),
    [
        (
            "text,label\na,1\nb,\n",
            {},
            "line 3 has no label.*--skip-missing",
            {"skip_missing": True},
            1,
        ),
        ("text,label\na,1\n ,2\n", {}, "line 3 has no text", {"skip_missing": True}, 1),
        (
            "text,label\na,1\nb,1\nc,1,x\n",
            {},
            "line 4 has 3 cells.*--extra-cells",
            {"extra_cells": True},
            3,
        ),
        ("text,label\n영화,1\n", {"written_in": "cp949"}, "--encoding", {"encoding": "cp949"}, 1),
        ("title,body,y\nx y,z w,1\n", {}, "could be the text.*1 body", {"text": "body"}, 1),
        ("text,label\na,1\nb,2\nc,#N/A\n", {}, "line 4 has no label", {"skip_missing": True}, 2),
        ("text,a,b\nx,1,2\n", {}, "could be the label", {"label": "B"}, 1),
        ("text,label\na,1\n", {"text": "txt"}, "no column 'txt'.*0 text", {"text": 0}, 1),
        ("cat,red\ndog,blue\n", {"text": 0}, "--no-header", {"header": False}, 2),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipped 1 rows")
def test_a_refusal_names_what_mends_it(read, content, options, message, mend, rows):
    with pytest.raises(ValueError, match=message):
        read(content, **options)
    assert len(read(content, **options | mend)[0]) == rows


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("text,label\n", "a.csv", "no rows"),
        ('text,score\na,"1,234"\n', "a.csv", "decimals or thousands"),
        ('text,label\n"a, b" c,1\nd,2\n', "a.csv", "line 2 is not valid CSV"),
        ('{"text": "a", "label": 1}\n{"text"\n', "a.jsonl", "line 2 is not valid JSON"),
        ("a\tO\nb\n", "a.conll", "line 2 has 1 columns"),
        ("not a workbook", "a.xlsx", "not a readable workbook"),
        ("not parquet", "a.parquet", "not a complete Parquet"),
    ],
)
def test_a_broken_file_is_named(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_holding_out_is_stratified_and_keeps_twins_together():
    y = ["common"] * 180 + ["rare"] * 20 + ["only"]
    held = choose_held_out("classification", list(range(201)), y, 0.1, seed=0)
    assert sorted(y[at] for at in held) == ["common"] * 18 + ["rare"] * 2
    y = [[at % 7, 7 + at % 11, 18 + at % 13] for at in range(300)]
    assert len(choose_held_out("classification", list(range(300)), y, 0.1, seed=0)) == 30
    x = [(f"question {at}", f"context {at // 4}") for at in range(80)]
    held = choose_held_out("question-answering", x, [None] * 80, 0.1, seed=0)
    assert (len(held), len({at // 4 for at in held})) == (8, 2)
