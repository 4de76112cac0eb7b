"""The Markdown has the verdict and the tables, and a real parser finds users' text in it unchanged."""

import re

import pandas as pd
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import streameval as se
from streameval.output.document import Document, Statement, Table
from streameval.output.markdown import to_markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = [
    *"\\`*_{}[]()<>#+-.!|~&$@:=1a ",
    *("[a](b)", "![a](b)", "<b>", "&amp;", "__a__", "~~a~~", "a\\|b", "1. ", "- ", "---", "```", "<!--"),
    *("@team", "#12", "www.a.example", "https://a.example", ":tada:", "$x$", "a@b.example"),
]


def shown_texts(markdown):
    """Return the text of each heading, paragraph and cell, and check that nothing in them is markup."""
    inlines = [token.children for token in PARSER.parse(markdown) if token.type == "inline"]
    for child in (child for children in inlines for child in children):
        assert child.type in ("text", "code_inline")
        # GitHub acts on these after it has parsed the Markdown, except in code.
        assert child.type == "code_inline" or not re.search(r"[@$]|#\d|://|www\.|:\w+:", child.content)
    return ["".join(child.content for child in children) for children in inlines]


def with_text(text):
    table = Table(text, [text, text], [[text, text]], explanation=text, footnote=text)
    return to_markdown(Document(text, [text], [Statement(text)], notes=[text], tables=[table]), str)


@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=6).map("".join).map(str.strip).filter(bool))
@example(" ".join(MARKUP).strip())
@example("".join(MARKUP))
@example("1. a")
@example("--- -")
@example("a #")
def test_any_text_stays_text(text):
    assert shown_texts(with_text(text)) == [text] * 10 + ["Notes", text]
    ours, plain = ([token.type for token in PARSER.parse(with_text(it))] for it in (text, "a"))
    assert ours == plain


def test_the_verdict_and_the_failures_come_first_and_then_the_tables():
    rows = pd.DataFrame(
        {"y": [0, 1, 0, 1], "p": [0.1, 0.8, 0.6, 0.4], "os": ["a|b", "a|b", "c\x1b[0m", "c\x1b[0m"]}
    )
    result = se.evaluate(rows, label="y", score="p", by="os", require=["count>1", "roc_auc>0.9"], title="v2")
    texts = shown_texts(result.to_markdown())
    assert texts[0] == "v2: failed 1 of 2 checks"
    assert texts[2:4] == [result.checks[1].line(), result.checks[0].line()]
    assert texts[texts.index("roc_auc") + 1] == "0.750000"
    assert {"os = a|b", "os = c\\x1b[0m"} <= {*texts}


def test_a_long_table_is_cut_to_its_worst_rows_to_fit_a_comment():
    rows = pd.DataFrame({"y": [0, 1] * 300, "p": [0.2, 0.7] * 300})
    rows["shop"] = rows.index // 2
    rows.loc[599, "p"] = 0.01
    markdown = se.evaluate(rows, label="y", score="p", by="shop").to_markdown()
    assert "shop = 299" in next(line for line in markdown.splitlines() if "shop = " in line and "|" in line)
    assert "These are the first 100 of 300 rows." in markdown
    assert len(markdown) < 65_536
