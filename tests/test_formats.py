"""Files as tools write them: each reads as it was meant, or is refused with the cause."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bertzoo
from bertzoo.data.cells import unprinted

pytestmark = pytest.mark.once
WORDS, TAGS = [["Mia", "left", "Oslo"], ["Hi", "."]], [["B-PER", "O", "B-LOC"], ["O", "O"]]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_with_pandas(columns, path, layout):
    frame = pd.DataFrame(columns)
    match path.suffix:
        case ".csv" | ".tsv":
            frame.to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=layout == "index")
        case ".json" | ".jsonl":
            frame.to_json(path, orient=layout, lines=path.suffix == ".jsonl")
        case ".xlsx":
            frame.to_excel(path, index=layout == "index")
        case ".parquet":
            frame.to_parquet(path)


def write_with_datasets(columns, path, layout=None, features=None):
    import datasets

    datasets.disable_progress_bars()
    table = datasets.Dataset.from_dict(columns, features)
    {".csv": table.to_csv, ".jsonl": table.to_json, ".parquet": table.to_parquet}[path.suffix](path)


WRITERS = [
    *((write_with_pandas, name, it) for name in ("csv", "tsv", "xlsx") for it in ("index", None)),
    *((write_with_pandas, "json", it) for it in ("columns", "index", "records", "split", "table")),
    (write_with_pandas, "jsonl", "records"),
    (write_with_pandas, "parquet", None),
    *((write_with_datasets, name, None) for name in ("csv", "jsonl", "parquet")),
]
TEXT = st.text("ab1 ,;'\"\\[]\n한😀", min_size=1, max_size=9).filter(str.strip)
WORD = st.text("ab1,'\"\\[]#한", min_size=1, max_size=4)
LABEL = st.sampled_from(["good", "not good", "1.1", "1.10", "1,2", "NA", "좋음"])
TAG = st.sampled_from(["O", "B-PER", "I-PER"])
EXAMPLES = {
    "classification": st.tuples(TEXT, LABEL),
    "regression": st.tuples(TEXT, st.integers(-999, 999).map(lambda number: number / 8)),
    "tagging": st.lists(st.tuples(WORD, TAG), min_size=1, max_size=25).map(
        lambda pairs: tuple(map(list, zip(*pairs, strict=True)))
    ),
}


@pytest.mark.parametrize(("write", "suffix", "layout"), WRITERS)
@settings(max_examples=18, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_table_reads_back_as_it_was_written(tmp_path_factory, write, suffix, layout, data):
    task = data.draw(st.sampled_from(list(EXAMPLES)))
    rows = data.draw(st.lists(EXAMPLES[task], min_size=1, max_size=5))
    rows += [("a text", "good")] * (task == "classification")  # or NA would be among numbers
    x, y = map(list, zip(*rows, strict=True))
    path = tmp_path_factory.getbasetemp() / f"table.{suffix}"
    write({"text": x, "label": y}, path, layout)
    with warnings.catch_warnings(action="ignore"):
        assert bertzoo.read(path, task=task) == (x, y)


@settings(max_examples=150, derandomize=True)
@given(st.lists(st.text(max_size=6).filter(lambda it: "\0" not in it), max_size=30))
def test_a_printed_list_is_the_list(items):
    for printed in (str(items), str(np.array(items, object)), json.dumps(items)):
        assert unprinted(printed, "") == items
    assert unprinted(str(list(np.array(items))), "") == items


def test_lists_and_objects_in_the_cells_of_a_csv(tmp_path):
    path, answers = tmp_path / "a.csv", {"text": ["cat", "a cat"], "answer_start": [2, 0]}
    spans = [{"start": 0, "end": 3, "label": "PER"}, {"start": 4, "end": 8, "label": "X"}]
    for columns, options, expected in [
        ({"tokens": WORDS, "ner_tags": TAGS}, {}, (WORDS, TAGS)),
        ({"tokens": WORDS[:1], "ner_tags": [[1, 0, 12]]}, {}, (WORDS[:1], [[1, 0, 12]])),
        ({"text": ["a", "b"], "labels": [["x", "y"], []]}, {}, (["a", "b"], [["x", "y"], []])),
        ({"text": ["a"], "labels": [[0.0, 1.0, 1.0]]}, {}, (["a"], [[1, 2]])),
        (
            {"text": ["Mia left"], "spans": [spans]},
            {},
            (["Mia left"], [[(0, 3, "PER"), (4, 8, "X")]]),
        ),
        (
            {"question": ["Who?"], "context": ["a cat"], "answers": [answers]},
            {},
            ([("Who?", "a cat")], [[("cat", 2), ("a cat", 0)]]),
        ),
        (
            {"text": ["q"], "choices": [["up", "down"]], "answer": ["B"]},
            {"task": "multiple-choice"},
            ([("q", ["up", "down"])], [1]),
        ),
    ]:
        write_with_datasets(columns, path)
        assert bertzoo.read(path, **options) == expected
    write_with_datasets({"tokens": [["a"] * 1001], "tags": [["O"] * 1001]}, path)
    with pytest.raises(ValueError, match="line 2 has a list that NumPy shortened"):
        bertzoo.read(path)


def test_numbered_tags_get_their_names(tmp_path, read):
    from datasets import ClassLabel, Features, List, Value

    names, numbers = ["O", "B-PER", "B-LOC"], [[1, 0, 2], [0, 0]]
    features = Features(tokens=List(Value("string")), ner_tags=List(ClassLabel(names=names)))
    write_with_datasets(
        {"tokens": WORDS, "ner_tags": numbers}, tmp_path / "a.parquet", None, features
    )
    assert bertzoo.read(tmp_path / "a.parquet") == (WORDS, TAGS)
    content = lines({"tokens": WORDS[0], "ner_tags": numbers[0]})
    assert read(content, "a.jsonl", labels=names) == (WORDS[:1], TAGS[:1])
    with pytest.raises(ValueError, match="has 2, but 2 labels have names"):
        read(content, "a.jsonl", labels=names[:2])
    features = Features(text=Value("string"), label=ClassLabel(names=["no", "yes"]))
    write_with_datasets(
        {"text": ["a", "b"], "label": [1, -1]}, tmp_path / "a.parquet", None, features
    )
    with pytest.raises(ValueError, match="row 2 has no label"):
        bertzoo.read(tmp_path / "a.parquet")


KAGGLE = (
    "Sentence #,Word,POS,Tag\nSentence: 1,Mia,NNP,B-PER\n,left,VBD,O\n,Oslo,NNP,B-LOC\n"
    "Sentence: 2,Hi,UH,O\n,.,.,O\n"
)
GERMEVAL = (
    "#\tsource\t[2009-01-01]\n1\tMia\tB-PER\tO\n2\tleft\tO\tO\n3\tOslo\tB-LOC\tB-ORG\n\n"
    "#\tsource\t[2009-01-02]\n1\tHi\tO\tO\n2\t.\tO\tO\n"
)


@pytest.mark.parametrize("task", [None, "tagging"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", KAGGLE),
        ("a.tsv", KAGGLE.replace(",", "\t")),
        ("a.csv", "sentence_id,words,labels\n7,Mia,B-PER\n7,left,O\n7,Oslo,B-LOC\n8,Hi,O\n8,.,O\n"),
        ("a.csv", "token,tag\nMia,B-PER\nleft,O\nOslo,B-LOC\n,\nHi,O\n.,O\n"),
        ("a.csv", "text,labels\nMia left Oslo,B-PER O B-LOC\nHi .,O O\n"),
        ("a.tsv", GERMEVAL),
        ("a.conll", GERMEVAL.replace("B-ORG", "O")),
        (
            "a.txt",
            "Mia NNP B-NP B-PER\nleft VBD B-VP O\nOslo NNP B-NP B-LOC\n\nHi X O O\n. . O O\n",
        ),
        ("a.conll", "#doc=1\nMia\tB-PER\nleft\tO\nOslo\tB-LOC\n\n# next\nHi\tO\n.\tO\n"),
    ],
)
def test_a_word_a_row(read, name, content, task):
    assert read(content, name, task=task) == (WORDS, TAGS)


def test_the_column_of_tags_is_chosen_from_all_sentences(read):
    content = "Hi\tO\tO\n\n" * 400 + "Mia\tB-PER\tO\n"
    assert read(content, "a.conll")[1][-1] == ["B-PER"]
    with pytest.raises(ValueError, match="several columns could be the label"):
        read("Mia\tB-PER\tO\nran\tO\tB-EVENT\n", "a.conll")
    assert read("#\tO\n#tag\tB-X\n\n#a\tO\nb\tO\n", "a.conll")[0] == [["#", "#tag"], ["#a", "b"]]


def test_conllu_keeps_its_first_word_and_knows_its_comments(read):
    word = "1\tWords\tword\tNOUN" + "\t_" * 6 + "\n"
    for content in (word, f"#sent_id = 1\n#text=Words\n{word}"):
        assert read(content, "a.conllu") == ([["Words"]], [["NOUN"]])


MIA, SPAN = "Mia Lund left", {"start": 0, "end": 8}
STUDIO_SPAN = SPAN | {"text": "Mia Lund", "labels": ["PER"]}


def studio(text, *values):
    return {"data": {"text": text}, "annotations": [{"result": [{"value": it} for it in values]}]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines({"text": MIA, "label": [[0, 8, "PER"]]}, {"text": "Hi", "label": []})),
        (
            "a.jsonl",
            lines(
                {"text": MIA, "entities": [{"start_offset": 0, "end_offset": 9, "label": "PER"}]},
                {"text": "Hi", "entities": [], "relations": [], "Comments": []},
            ),
        ),
        ("a.json", json.dumps([studio(MIA, STUDIO_SPAN), studio("Hi")])),
        (
            "a.json",
            json.dumps([{"text": MIA, "label": [STUDIO_SPAN]}, {"text": "Hi", "annotation_id": 2}]),
        ),
        ("a.json", json.dumps([[MIA, {"entities": [[0, 8, "PER"]]}], ["Hi", {"entities": []}]])),
        (
            "a.jsonl",
            lines(
                {"text": MIA, "ents": [SPAN | {"label": "PER"}], "sents": [SPAN], "tokens": [SPAN]},
                {"text": "Hi", "ents": [], "sents": [SPAN], "tokens": [SPAN]},
            ),
        ),
        (
            "a.jsonl",
            lines(
                {
                    "text": MIA,
                    "tokens": [SPAN],
                    "spans": [SPAN | {"label": "PER"}],
                    "answer": "accept",
                },
                {"text": MIA, "spans": [[9, 13, "PER"]], "answer": "reject"},
                {"text": "Hi", "tokens": [SPAN], "answer": "accept"},
            ),
        ),
        ("a.csv", f"text,entities\n{MIA},\"[(0, 8, 'PER')]\"\nHi,[]\n"),
    ],
    ids=["doccano", "relations", "label studio", "json-min", "spacy", "doc", "prodigy", "csv"],
)
@pytest.mark.filterwarnings("ignore:Left out 1")
def test_spans_as_annotation_tools_export_them(read, name, content):
    expected = [MIA, "Hi"], [[(0, 8, "PER")], []]
    assert read(content, name) == read(content, name, task="tagging") == expected


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": MIA, "label": [[0, 8, "PER"], [4, 8, "X"]]}, "overlap: 'Mia Lund' .* and 'Lund'"),
        ({"text": MIA, "label": [[0, 80, "PER"]]}, "outside its 13 characters"),
        (studio("😀 Mia", {"start": 1, "end": 4, "text": "Mia", "labels": ["PER"]}), "UTF-16"),
        ({"data": {"text": MIA}, "annotations": []}, "record 1 has no label"),
    ],
)
def test_spans_that_cannot_be_learnt_are_named(read, record, message):
    with pytest.raises(ValueError, match=message):
        read(
            json.dumps([record, studio(MIA, STUDIO_SPAN)] if "data" in record else [record]),
            "a.json",
            task="tagging",
        )


def test_a_folder_for_each_label(tmp_path):
    files = {"set/no/1.txt": "Dull.\r\nVery.\r\n", "set/yes/a": "Fine.", "set/README.md": "About"}
    for name, text in (files | {"set/yes/.DS_Store": "\0"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    assert bertzoo.read(tmp_path / "set") == (["Dull.\nVery.", "Fine."], ["no", "yes"])
    for folder, message in (
        (tmp_path, "nested folders"),
        (tmp_path / "set/no", "no labels"),
    ):
        with pytest.raises(ValueError, match=message):
            bertzoo.read(folder)
    for name, message in (("yes/b.txt", r"b\.txt has no text"), ("yes/c.pdf", "not a text file")):
        (tmp_path / "set" / name).touch()
        with pytest.raises(ValueError, match=message):
            bertzoo.read(tmp_path / "set")


def test_fasttext(read):
    content = "__label__bikes My chain slips\n\n__label__cars\tNo start, again\n"
    assert read(content, "a.txt") == (["My chain slips", "No start, again"], ["bikes", "cars"])
    content += "Both __label__bikes __label__cars"
    assert read(content, "a.train")[1] == [["bikes"], ["cars"], ["bikes", "cars"]]


def test_questions_without_squad_s_nesting(read):
    record = {
        "question": "Who?",
        "context": "a cat",
        "answers": {"text": ["cat"], "answer_start": [2]},
    }
    expected = [("Who?", "a cat")], [("cat", 2)]
    assert (
        read(json.dumps({"data": [record]}), "a.json") == read(lines(record), "a.jsonl") == expected
    )
    assert read("question,context,answer\nWho?,cats or a cat,cat\n")[1] == [("cat", 10)]


def test_a_cell_keeps_the_spaces_that_it_begins_with(read):
    content = "question,context,answer,answer_start\nWho?,  a cat,cat,4\n"
    assert read(content) == ([("Who?", "  a cat")], [("cat", 4)])
    assert read('label, text\n1,"a, b"\n0, c\n') == (["a, b", "c"], [1, 0])
    for header in ("label, text", "label,text"):
        assert read(f'{header}\n1, "a, b"\n0, c\n') == (["a, b", "c"], [1, 0])


def test_nothing_is_decided_from_the_first_rows(read, tmp_path):
    early = [{"text": f"text number {at}", "label": at % 2} for at in range(1200)]
    content = lines(*early, {"body": "a late text", "label": 1})
    with pytest.raises(ValueError, match=r"could be the text.*2 body"):
        read(content, "a.jsonl", skip_missing=True)
    with pytest.raises(ValueError, match="could be the text"):
        list(bertzoo.Corpus(tmp_path / "a.jsonl"))
    assert list(bertzoo.Corpus(tmp_path / "a.jsonl", text=["text", "body"]))[-1] == "a late text"
    for labels, missing in (((0, 1), "NaN"), ((0, 1), "NA"), (("no", "yes"), "NaN")):
        content = "text,label\n" + f"a,{labels[0]}\nb,{labels[1]}\n" * 600 + f"c,{missing}\n"
        with pytest.raises(ValueError, match="line 1202 has no label"):
            read(content)
        with pytest.warns(UserWarning, match="Skipped 1 rows"):
            assert set(read(content, skip_missing=True)[1]) == set(labels)
    with pytest.raises(ValueError, match="could be the label"):
        read("text,mood,topic\n" + "a,good,\n" * 1100 + "b,bad,film\n" * 2000)


REVIEWS = "".join(f"it breaks when I click {at} times,bug\n" for at in range(6))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text,sentiment,score\na,good,0.9\nb,bad,0.8\n", {"task": "classification"}, "the label"),
        ("text,sentiment,score\na,good,0.9\nb,bad,0.8\n", {}, "could be the label"),
        ("text,mood,score\na,good,5\nb,bad,1\n", {}, "could be the label"),
        ("text,label\na,1.1\nb,1.10\n", {}, "could be a score or a label"),
        ('text,label\na,"1,2"\nb,3\n', {}, "could be a score or a label"),
        ("a b c d\t8,20\ne f g h\t8\n", {}, "could be a score or a label"),
        *((f"crash,{it}\n{REVIEWS}", {}, "--no-header") for it in ("docs", "review", "question")),
        (f"a text with no label,\n{REVIEWS}", {}, "line 1 has no label"),
        (
            "text,option1,option2,option3,option4,answer\nq,C,A,D,B,C\n",
            {"task": "multiple-choice"},
            "be letters or be the options' text",
        ),
        ("question,answer,label\nwho is it,it is Ann,1\n", {}, "could be the text"),
    ],
)
def test_of_two_readings_none_is_taken_in_silence(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_spellings_of_one_label_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame(["Exported in May"]).to_excel(book, sheet_name="Notes", header=False)
        labels = ["good", "good", "Good.", "ｇｏｏｄ", "1."]
        pd.DataFrame({"text": list("abcde"), "label": labels}).to_excel(book, sheet_name="Data")
    with pytest.warns(UserWarning, match=r"'Good\.' as 'good'"):
        assert bertzoo.read(tmp_path / "a.xlsx")[1] == ["good"] * 4 + ["1."]


def test_labels_that_look_like_scores_stay_as_written(read):
    content = 'text,label\na,1.1\nb,1.10\nc,"1,2"\n'
    assert read(content, task="classification")[1] == ["1.1", "1.10", "1,2"]
    assert read("text,score\na,1.1\nb,1.10\n")[1] == [1.1, 1.1]


@pytest.mark.parametrize(
    "above", ["Reviews, spring export, final\n\n", "Reviews, 2026\n", "Review\n\n", "sep=,\n"]
)
def test_a_title_with_commas(read, above):
    assert read(f"{above}text,label\na,1\ntext,label\nb,0\n") == (["a", "b"], [1, 0])
    assert read("Reviews, 2026\n\nReview,Verdict\na,1\nb,0\n") == (["a", "b"], [1, 0])


TICKETS = "".join(f"where is parcel {at},{('query', 'comment')[at % 2]}\n" for at in range(30))


@pytest.mark.parametrize(
    "header", ["text,type", "tweet_text,abuse_type", "Email Text,Email Type", "posts,type", "v1,v2"]
)
def test_a_header_is_found_and_no_example_is_taken_for_it(read, header):
    x, y = read(f"{header}\nhelp,query\nfeedback,comment\n{TICKETS}")
    assert (x[:2], y[:2], len(x)) == (["help", "feedback"], ["query", "comment"], 32)


@pytest.mark.parametrize("task", [None, "tagging"])
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.bio", "{tag}\t{word}"),
        ("a.conll", "s{sentence}\t{word}\t{tag}"),
        ("a.conll", "{word} 0 3 {tag}"),
        ("a.csv", "0,{word},{tag}"),
    ],
)
def test_the_words_are_found_in_any_column(read, name, line, task):
    blocks = [
        "".join(line.format(word=w, tag=t, sentence=at) + "\n" for w, t in zip(*both, strict=True))
        for at, both in enumerate(zip(WORDS, TAGS, strict=True))
    ]
    content = "doc_id,word,tag\n" * (name == "a.csv") + "\n".join(blocks)
    assert read(content, name, task=task) == (WORDS, TAGS)


def test_what_only_looks_like_tags_lists_or_comments(read):
    assert read("word,label\nrefund,E-commerce\nshop,type_b\n")[0] == ["refund", "shop"]
    assert read("text,label\n[1] see [2],a\n[2019] a [pdf],b\n")[0] == [
        "[1] see [2]",
        "[2019] a [pdf]",
    ]
    assert read("#love\tHashtag\nit\tO\n", "a.conll") == ([["#love", "it"]], [["Hashtag", "O"]])
    assert read("id,word,tag\n0,Mia,B-PER\n0,left,O\n1,Hi,O\n")[0] == [["Mia", "left"], ["Hi"]]


def test_offsets_that_count_tokens_are_refused(read):
    record = {
        "text": MIA,
        "tokens": MIA.split(),
        "entities": [{"type": "PER", "start": 0, "end": 2}],
    }
    with pytest.raises(ValueError, match="not tokens or bytes"):
        read(lines(record), "a.jsonl")


def test_each_question_of_label_studio_is_a_column(read):
    def task(text, relevant, toxic):
        answers = {"relevant": {"choices": [relevant]}, "toxic": {"rating": toxic}}
        result = [{"from_name": name, "value": value} for name, value in answers.items()]
        return {"data": {"text": text}, "annotations": [{"result": result}]}

    content = json.dumps([task("a", "Yes", 1), task("b", "No", 5)])
    assert [read(content, "a.json", label=it)[1] for it in ("relevant", "toxic")] == [
        *([["Yes"], ["No"]], [1, 5])
    ]
    with pytest.raises(ValueError, match="several columns could be the label"):
        read(content, "a.json")


@pytest.mark.parametrize(
    "cells",
    [("('x', 'y')", "('y',)"), ("{'x', 'y'}", "{'y'}"), ("{'x': 1, 'y': 1}", "{'x': 0, 'y': 1}")],
)
def test_labels_in_any_printed_collection(read, cells):
    assert read('text,labels\na,"{}"\nb,"{}"\n'.format(*cells))[1] == [["x", "y"], ["y"]]


def test_columns_under_other_names(read):
    content = "Satz,Wort,NE\n1,Mia,B-PER\n,left,O\n2,Hi,O\n"
    assert read(content, text="Wort")[0] == [["Mia", "left"], ["Hi"]]
    with pytest.raises(ValueError, match="a word in each row"):
        read(content, task="tagging", label="NE")
    assert read('{"text": ["a b", "c"], "label": [0, 1]}', "a.json") == (["a b", "c"], [0, 1])
