"""transformers. A training step is its Trainer's: clipping, then fused AdamW."""

import random
import time
from typing import Any

import torch
import transformers

from contenders import encoder_around

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def encoder(work: Any) -> Any:
    model = transformers.AutoModel.from_pretrained(work.checkpoint, dtype=work.dtype).to(DEVICE)
    model = torch.compile(model, dynamic=True) if work.is_compiled else model

    @torch.inference_mode()
    def run(batch: Any) -> Any:
        tensors = {name: torch.tensor(each, device=DEVICE) for name, each in batch.items()}
        states, real = model(**tensors).last_hidden_state, tensors["attention_mask"][..., None]
        return ((states * real).sum(1, dtype=torch.float32) / real.sum(1)).cpu().numpy()

    return encoder_around(work, run)


def classifier(work: Any) -> Any:
    """Batches of 32. An expert sorts the texts by length."""
    folder, kind = work.folder / "classifier", transformers.AutoModelForSequenceClassification
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = kind.from_pretrained(folder, dtype=work.dtype).to(DEVICE)

    @torch.inference_mode()
    def classify(texts: list[str]) -> Any:
        lengths = torch.tensor(list(map(len, tokenizer(texts).input_ids)))
        order = lengths.argsort() if work.is_expert else torch.arange(len(texts))
        batches = (
            tokenizer([texts[at] for at in part], padding=True, return_tensors="pt").to(DEVICE)
            for part in order.split(work.batch_size)
        )
        logits = torch.cat([model(**batch).logits for batch in batches])
        return logits.float().softmax(-1).cpu()[order.argsort()].numpy()

    return classify


def train(work: Any, model: Any, batches: list[Any]) -> tuple[float, float, float]:
    """The seconds of the first step, of the second epoch, and of both epochs."""
    optimizer = torch.optim.AdamW(model.to(DEVICE).train().parameters(), lr=3e-5, fused=True)
    model = torch.compile(model, dynamic=True) if work.is_compiled else model

    def run(batches: list[Any]) -> float:
        started = time.perf_counter()
        for batch in batches:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=work.dtype == "bfloat16"):
                loss = model(**{name: each.to(DEVICE) for name, each in batch.items()}).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # waits for the device
        return time.perf_counter() - started

    first_step, rest, second = run(batches[:1]), run(batches[1:]), run(batches)
    return first_step, second, first_step + rest + second


def fine_tune(work: Any) -> tuple[float, float, float]:
    """Batches are padded to their longest. They are random, or an expert's are of one length."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.checkpoint)
    examples, batches = list(zip(map(tuple, work.pairs), work.scores, strict=True)), []
    if not work.is_expert:
        random.Random(0).shuffle(examples)
    for first in range(0, len(examples), work.batch_size):
        pairs, scores = zip(*examples[first : first + work.batch_size], strict=True)
        batch = tokenizer(list(pairs), padding=True, return_tensors="pt")
        batches.append({**batch, "labels": torch.tensor(scores)})
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(work.checkpoint, num_labels=1)
    if work.lora_rank:
        import peft

        layers = ["query", "key", "value", "attention.output.dense"]  # those that bertzoo adapts
        config = peft.LoraConfig(task_type="SEQ_CLS", r=work.lora_rank, target_modules=layers)
        model = peft.get_peft_model(model, config)
    return train(work, model, batches)


def pretrain(work: Any, rows: int, length: int) -> tuple[float, float, float, int]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.checkpoint)
    texts = work.documents[:rows]
    full = tokenizer(texts, texts[::-1], truncation=True, max_length=length).input_ids
    mask, follows = transformers.DataCollatorForLanguageModeling(tokenizer), torch.arange(rows) % 2
    batches = [
        {**mask(full), "next_sentence_label": follows} for _ in range(work.pretraining_steps)
    ]
    model = transformers.BertForPreTraining.from_pretrained(work.checkpoint)
    return *train(work, model, batches), len(batches) * rows * length


def generator(work: Any) -> Any:
    """It has no cache for GPT-1. The prompts of a batch have one length."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.folder / "gpt")
    kind = transformers.OpenAIGPTLMHeadModel
    model = kind.from_pretrained(work.folder / "gpt", dtype=work.dtype).to(DEVICE)

    def generate(prompts: list[str], count: int) -> list[list[int]]:
        ids = torch.tensor(tokenizer(prompts, add_special_tokens=False).input_ids, device=DEVICE)
        return model.generate(ids, max_new_tokens=count, do_sample=False)[:, -count:].tolist()

    return generate


def mask_filler(work: Any) -> Any:
    pipeline = transformers.pipeline("fill-mask", work.checkpoint)
    return lambda text: pipeline(text)[0]["token_str"]
