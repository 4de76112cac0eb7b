"""Evaluates a named-entity model from the Hugging Face hub with entity F1, through the Trainer.

It needs torch, transformers and accelerate, and downloads dslim/bert-base-NER (430 MB) on its first run.
"""

import tempfile

from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
)

import streameval as se
from streameval.integrations.transformers import compute_metrics

MODEL = "dslim/bert-base-NER"
# These sentences are made up, and a language model labelled them. A word without a tag has the tag O.
SENTENCES = [
    "Angela/B-PER Merkel/I-PER visited Paris/B-LOC on Monday .",
    "The World/B-ORG Health/I-ORG Organization/I-ORG is based in Geneva/B-LOC .",
    "Siemens/B-ORG hired two German/B-MISC engineers from New/B-LOC York/I-LOC .",
    "It rained all day .",
    "Chinua/B-PER Achebe/I-PER taught at Bard/B-ORG College/I-ORG .",
    "Liverpool/B-ORG beat Porto/B-ORG in Liverpool/B-LOC .",
    "we flew from oslo/B-LOC to rome/B-LOC with maria/B-PER .",
    "Jordan/B-PER drove from Jordan/B-LOC to Saudi/B-LOC Arabia/I-LOC .",
]

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForTokenClassification.from_pretrained(MODEL)


def encode(sentence):
    """Tokenize a sentence. The first piece of each word gets its tag's number, and all else gets -100."""
    words, _, tags = zip(*(word.partition("/") for word in sentence.split()), strict=True)
    encoded = tokenizer(list(words), is_split_into_words=True)
    word_ids = encoded.word_ids()
    labels = [
        -100 if word in (None, previous) else model.config.label2id[tags[word] or "O"]
        for previous, word in zip([None, *word_ids], word_ids, strict=False)
    ]
    return {**encoded, "labels": labels}


with tempfile.TemporaryDirectory() as folder:
    trainer = Trainer(
        model,
        TrainingArguments(
            folder, per_device_eval_batch_size=3, batch_eval_metrics=True, use_cpu=True, disable_tqdm=True
        ),
        data_collator=DataCollatorForTokenClassification(tokenizer),
        eval_dataset=[encode(sentence) for sentence in SENTENCES],
        compute_metrics=compute_metrics(se.EntityEvaluator(classes=model.config.id2label)),
    )
    metrics = trainer.evaluate()

print(f"{metrics['eval_entities']} entities in {metrics['eval_count']} sentences")
print(f"entity F1 {metrics['eval_f1_micro']:.3f}, token accuracy {metrics['eval_accuracy']:.3f}")
