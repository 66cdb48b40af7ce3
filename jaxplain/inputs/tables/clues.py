"""What a column's name and values say about its job."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import product
from statistics import mode


def fold(name: str) -> str:
    """A name without case, accents, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name[:200]).casefold()))


def _names(words: str) -> frozenset[str]:
    return frozenset(map(fold, words.split()))


# In both lists of tiers, an earlier tier wins over a later one.
TEXT_TIERS = (
    _names(
        "text texts texte texto testo tekst teksti metin текст κείμενο 文本 テキスト 텍스트 نص النص טקסט पाठ"
    ),
    _names(
        "sentence sentences review reviews tweet tweets utterance review_text tweet_text comment_text "
        "full_text input_text satz frase phrase zin zdanie rezension reseña avis recensione "
        "предложение отзыв 句子 评论 評論 文 文章 本文 レビュー 문장 리뷰 جملة"
    ),
)
# These often sit beside the text, so they count only together with the values.
LOOSE_TEXT_NAMES = _names(
    "content body document message comment comments description feedback input prompt question query "
    "title headline summary abstract kommentar inhalt commentaire comentario commento комментарий 内容"
)
LABEL_TIERS = (
    _names(
        "label labels gold gold_label true_label étiquette etiqueta etichetta etykieta etiket rótulo "
        "метка 标签 標籤 ラベル 라벨 레이블"
    ),
    _names(
        "class class_index classification target y sentiment polarity category emotion intent topic "
        "is_duplicate klasse kategorie stimmung classe catégorie clase categoría sentimiento sentimento "
        "класс категория тональность 类别 分类 情感 分類 감정 تصنيف"
    ),
    _names("rating stars score"),
)
QUESTION_NAMES = _names("question query prompt user_input instruction")
CONTEXT_NAMES = _names(
    "context contexts retrieved_context retrieved_contexts retrieval_context passages documents docs ctxs chunks "
    "source_documents"
)
CHAT_NAMES = _names("messages conversation conversations chat")
WORD_NAMES = _names("tokens words")
# What a model is given with its text. Without these it would answer another question.
SETTING_NAMES = _names("system system_prompt history tools functions choices options")
RESPONSE_TIERS = (_names("response completion"), _names("answer output actual_output generated_answer"))
# What a response is judged against, which no model reads.
REFERENCE_NAMES = _names(
    "reference references reference_contexts ground_truth ground_truths expected_output gold_answer answers"
)
_OTHER_PAIRS = tuple(
    (fold(text), fold(pair))
    for text, pair in re.findall(
        r"(\w+)/(\w+)",
        "text/text_pair text/pair premise/hypothesis question1/question2 sentence1/sentence2 text1/text2 "
        "sentence_a/sentence_b text_a/text_b question/context question/passage question/paragraph "
        "question/sentence query/passage query/document claim/evidence frage/kontext question/contexte "
        "pregunta/contexto вопрос/контекст question/document instruction/input",
    )
)
PAIRS = frozenset({*_OTHER_PAIRS, *product(QUESTION_NAMES | {"input"}, CONTEXT_NAMES)})
TEXT_NAMES = frozenset().union(*TEXT_TIERS)
LABEL_NAMES = frozenset().union(*LABEL_TIERS)
ID_NAMES = _names("id idx index row no nr uid guid key")
# Of a log's row, of which the first that a table has is taken; and of its passages.
ROW_ID_NAMES = (
    "id",
    "requestid",
    "customid",
    "traceid",
    "runid",
    "uuid",
    "uid",
    "qid",
    "queryid",
    "questionid",
)
PASSAGE_ID_NAMES = _names("retrieved_context_ids context_ids document_ids doc_ids chunk_ids passage_ids")
KNOWN_NAMES = TEXT_NAMES.union(
    LOOSE_TEXT_NAMES, LABEL_NAMES, ID_NAMES, WORD_NAMES, RESPONSE_TIERS[0], {"messages"}, *PAIRS
) - {"y", "no"}
ENTITY_TAG = re.compile(r"[OBI]|[BIESLUM][-_]\S+")

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_WITHOUT_SPACES = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, Japanese, Chinese


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def word_count(cell: str) -> float:
    cell = cell[:2000]
    spaced = sum(any(map(str.isalpha, word)) for word in cell.split())
    return max(spaced, len(_WITHOUT_SPACES.findall(cell)) / 2)


def is_sentence(cell: str) -> bool:
    """Whether a cell reads as someone's words, and not as a column's name."""
    return word_count(cell) >= 4 or cell.rstrip().endswith(tuple(".!?。！？"))


def are_numbers(cells: Sequence[str]) -> bool:
    return bool(cells) and sum(map(is_number, cells)) >= 0.8 * len(cells)


def are_classes(cells: Sequence[str]) -> bool:
    """Whether the cells are a few short values that repeat."""
    distinct = set(cells)
    return 0 < len(distinct) <= 0.75 * len(cells) and not any(map(is_sentence, distinct))


def are_entity_tags(cells: Sequence[str]) -> bool:
    """Whether the cells are tags such as B-PER and O. A few may be mistyped."""
    tags = list(filter(ENTITY_TAG.fullmatch, cells))
    return len(tags) >= 0.9 * len(cells) and ("O" in tags or any(tag[:2] == "B-" for tag in tags))


def may_be_classes(cells: Sequence[str]) -> bool:
    """Whether the cells are single words, and do not just number the rows."""
    numbering = list(cells) == [str(number + 1) for number in range(len(cells))]
    return bool(cells) and not numbering and all(word_count(cell) <= 1 for cell in cells)


def is_even(rows: Sequence[Sequence[str]]) -> bool:
    """Whether most rows have the same number of fields, and more than one."""
    widths = list(map(len, rows))
    return len(rows) > 1 and mode(widths) > 1 and widths.count(mode(widths)) >= 0.7 * len(rows)


def has_labels(rows: Sequence[Sequence[str]]) -> bool:
    """Whether texts stand beside numbers or classes. After a comma and a space, prose repeats words too."""
    last = [row[-1] for row in rows if len(row) > 1 and row[-1].isalnum()]
    if len(last) == len(rows) > 2 and are_classes(last):
        return True  # even in a ragged table, which is then refused as one
    columns = [filled_cells(rows[1:], column) for column in range(len(rows[-1]))] if is_even(rows) else []
    is_telling = len(rows) >= 10 or not any(row[-1].startswith(" ") for row in rows)
    return set(map(are_numbers, columns)) == {True, False} or (is_telling and any(map(are_classes, columns)))


def filled_cells(rows: Sequence[Sequence[str]], column: int) -> list[str]:
    return [row[column].strip() for row in rows if column < len(row) and row[column].strip()]
