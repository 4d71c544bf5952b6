"""A folder in which the docs' and tutorials' code runs in seconds: tiny models, made-up files.

A folder wins over a preset of the same name, so their code can stay as it is.
"""

import gzip
import json

from bertzoo import presets

import tiny

QUESTION = {"question": "who", "answers": [{"text": "cat", "answer_start": 2}]}
REVIEWS = "text,label\n" + "".join(
    f"{each},{at % 2}\n" for at, each in enumerate(tiny.texts(12, 5))
)
PAIRS = "sentence1,sentence2,score\n" + "".join(f"A cat {n}.,A dog.,{n % 5}.5\n" for n in range(12))
SOURCES, TARGETS = "un chien\nun chat\n" * 20, "a dog\na cat\n" * 20
FILES = {
    **dict.fromkeys(("reviews.csv", "new.csv", "test.csv"), REVIEWS),
    **dict.fromkeys(("pairs.csv", "test-pairs.csv"), PAIRS),
    "texts.txt": "\n".join(tiny.texts(30, 5)),
    **{
        f"my-set/{name}.jsonl": "\n".join(
            json.dumps({"_id": at, "text": each}) for at, each in enumerate(tiny.texts(12, 5, seed))
        )
        for seed, name in enumerate(("corpus", "queries"))
    },
    "my-set/qrels/train.tsv": "query-id\tcorpus-id\tscore\n0\t1\t1\n1\t2\t1\n2\t3\t1\n",
    "my-set/qrels/dev.tsv": "query-id\tcorpus-id\tscore\n4\t5\t1\n",
    "questions.csv": "query,file\nwho sat,2000.txt\nwho ran,2001.txt\n",
    "glove.txt": "good 1 0\nbad 0 1\n",
    "train.fr": SOURCES,
    "train.en": TARGETS,
    **{f"data/{part}.fr.gz": SOURCES for part in ("train", "val")},
    **{f"data/{part}.en.gz": TARGETS for part in ("train", "val")},
    "data/nsmc-train.txt": "id\tdocument\tlabel\n" + "1\t학교에 왔다\t1\n2\t부산에 있다\t0\n" * 7,
    "data/banking77.csv": "text,category\n"
    + "".join(
        f"{each},{['cat', 'good_dog'][at % 2]}\n" for at, each in enumerate(tiny.texts(60, 5))
    ),
    "data/klue-ner-dev.tsv": "## 1\t<부산:LC>에 있다\n부\tB-LC\n산\tI-LC\n에\tO\n \tO\n있\tO\n\n"
    * 6,
    "data/korquad-dev.json": json.dumps(
        {"data": [{"paragraphs": [{"context": f"a cat {n}", "qas": [QUESTION]} for n in range(9)]}]}
    ),
    **{
        f"{folder}/{2000 + year}.txt": text
        for folder in ("corpus", "my-texts", "data/sotu")
        for year, text in enumerate(tiny.documents(20))
    },
}
FOR_TRAIN_AND_DEV = {
    "sst2-{}.tsv": "sentence\tlabel\ngood good\t1\nbad bad\t0\n",
    "wnut-{}.conll": "Ann\tB-person\nleft\tO\n",
    "squad-{}.json": json.dumps(
        {"data": [{"paragraphs": [{"context": "a cat", "qas": [QUESTION]}]}]}
    ),
    "sts-{}.csv": "".join(f"a\tb\t1\t{n}\t{n % 5}.5\tA cat {n}.\tA dog {n}.\n" for n in range(9)),
    "snli-{}.tsv": "sentence1\tsentence2\tgold_label\ncat\tdog\tneutral\ncat\tcat\tentailment\n",
    "korsts-{}.tsv": PAIRS.replace(",", "\t"),
    "codah-{}.tsv": "o\tA cat sat.\tone\ttwo\tthree\tfour\t0\n" * 2,
}
FILES |= {
    f"data/{name.format(part)}": text
    for name, text in FOR_TRAIN_AND_DEV.items()
    for part in ("train", "dev")
}
BERTS = (
    *("bert-base-uncased", "bert-base-cased", "bert-base-multilingual-cased"),
    *("bert-mini-uncased", "bert-tiny-uncased", "xlm-roberta-base"),
)
EMBEDDERS = (
    *("all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"),
    *("all-mpnet-base-v2", "granite-embedding-small-english-r2"),
)


def lay_out(folder, checkpoint, gpt, layers=1):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes((gzip.compress if ".gz" in name else bytes)(text.encode()))
    bert = checkpoint(num_hidden_layers=layers)
    models = {
        **dict.fromkeys(BERTS, bert),
        "openai-gpt": gpt,
        "gpt2": checkpoint("GPT2LMHeadModel"),
        "ModernBERT-base": checkpoint("ModernBertForMaskedLM"),
        "distilbert-base-uncased-finetuned-sst-2-english": checkpoint(
            "BertForSequenceClassification"
        ),
        "ms-marco-MiniLM-L6-v2": checkpoint("BertForSequenceClassification", num_labels=1),
        "electra-base-discriminator": checkpoint("ElectraForPreTraining"),
        "google/electra-base-generator": checkpoint("ElectraForMaskedLM"),
    }
    (folder / "google").mkdir()
    for name, source in models.items():
        (folder / name).symlink_to(source)
    nli = checkpoint("BertForSequenceClassification")
    presets.save(
        presets.load(nli, labels=["neutral", "entailment"]), folder / "nli-MiniLM2-L6-H768"
    )
    for name in EMBEDDERS:
        tiny.sentence_transformer(bert, {}).save(str(folder / name), create_model_card=False)
