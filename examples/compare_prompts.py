"""Compare two prompts for a small language model, on scores that are worked out for each question.

It needs torch and transformers, and downloads the model (300 MB) from the Hugging Face hub on its first run.
"""

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import streameval as se

MODEL = "google/flan-t5-small"
PROMPTS = {
    "yes_no": "Review: {review}\nWould this customer come back?",
    "choice": "Review: {review}\nIs this review positive or negative?",
}
MEANINGS = {"yes": "positive", "no": "negative", "positive": "positive", "negative": "negative"}
# Each opinion is one question, asked about several things. Those rows belong together, so they share a unit.
OPINIONS = {
    "positive": """wonderful, superb, a delight, worth every penny, better than I had hoped, flawless,
        charming, not bad at all, hard to fault, the best I have known, excellent, a pleasant surprise,
        lovely, first-rate, outstanding, just right, memorable, a bargain, very good, impressive, faultless,
        a joy, splendid, great, beyond praise""",
    "negative": """awful, dreadful, a letdown, a waste of money, worse than I had feared, shoddy, dull,
        not good at all, hard to like, the worst I have known, terrible, a nasty surprise, grim, second-rate,
        appalling, all wrong, forgettable, a rip-off, very poor, mediocre, faulty, a chore, miserable, bad,
        beyond saving""",
}
ROWS = [
    (f"The {thing} was {opinion}.", opinion, answer)
    for answer, opinions in OPINIONS.items()
    for opinion in map(str.strip, opinions.split(","))
    for thing in ("film", "hotel")
]

tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForSeq2SeqLM.from_pretrained(MODEL)


@torch.inference_mode()
def are_right(prompt, reviews, answers):
    """Return whether the model's reply to each review is the right answer."""
    inputs = tokenizer(
        [prompt.format(review=review) for review in reviews], padding=True, return_tensors="pt"
    )
    replies = tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=2), skip_special_tokens=True)
    return [
        MEANINGS.get(reply.strip().lower()) == answer for reply, answer in zip(replies, answers, strict=True)
    ]


compared = se.Compared(se.Mean(), list(PROMPTS))
for start in range(0, len(ROWS), 50):
    reviews, opinions, answers = zip(*ROWS[start : start + 50], strict=True)
    scores = {name: are_right(prompt, reviews, answers) for name, prompt in PROMPTS.items()}
    compared.update(scores, unit=opinions)

comparison = compared.compute()
for name, report in comparison.items():
    print(f"{name}: right on {report['mean']:.0%} of {report['count']} reviews")
print(comparison.difference())
