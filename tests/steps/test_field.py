"""--field. The reference is mostly the dataset that comes from records which a script has filled in beforehand."""

import csv
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import DataError, Input, SettingsError
from pipeline.cli.create import parse_config
from tests.support import FAMILIES, library_encoder, random_documents, write_jsonl

TEXT = {"objective": "text", "output_format": "jsonl", "chunk_size": None}
PREAMBLE = " ".join(random_documents(1, seed=9, words=(300, 300)))
CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"


def write_csv(path, records, **dialect):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]), **dialect)
        writer.writeheader()
        writer.writerows(records)
    return path


def test_a_task_prefix_gives_the_bytes_of_a_script_from_every_format(make, tmp_path):
    pairs = list(zip(random_documents(30, 1, (2, 5)), random_documents(30, 2, (2, 5)), strict=True))
    usual = {"objective": "seq2seq", "chunk_size": 128}
    expected = make([{"inputs": f"translate: {en}\n", "targets": de} for en, de in pairs], **usual).shards()
    nested = [{"translation": {"en": en, "de": de, "fr": None}, "id": 1} for en, de in pairs]
    pq.write_table(pa.Table.from_pylist(nested), tmp_path / "a.parquet")
    table = write_csv(tmp_path / "a.csv", [{"translation.en": en, "translation.de": de} for en, de in pairs])
    settings = {"field": r"inputs=translate: {{ translation.en }}\n", "targets_field": "translation.de", **usual}
    for corpus in (nested, tmp_path / "a.parquet", table):
        assert make(corpus, **settings).shards() == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (r'{{ this["the title"] }}\n{% if note %}{{ note }}{% endif %}\n', "Owls\n\n"),
        ('{{ note|default("none given") }}', "none given"),
        (r'{{ tags|join("\n") }}|{{ tags[1] }}', "a\nb|b"),
        ('{{ ["bad", "good"][label] }} {% if label == 1 %}yes{% else %}no{% endif %} {{ label }}', "good yes 1"),
        ("{% for tag in tags %}{{ loop.index }}. {{ tag }};{% endfor %}", "1. a;2. b;"),
        ('{{ html|replace("<br>", " ") }}{% if "<br>" in html %}!{% endif %}', "x y!"),
        ('{% set name = this["the title"]|upper %}{{ name }}\n', "OWLS\n"),
    ],
)
def test_a_template_gives_the_same_from_json_and_from_a_table(make, tmp_path, template, expected):
    record = {"the title": "Owls", "note": None, "tags": ["a", "b"], "label": 1, "html": "x<br>y"}
    table = write_csv(tmp_path / "a.csv", [record | {"tags": json.dumps(record["tags"])}], delimiter=";")
    for corpus in ([record], table):
        assert make(corpus, field=f"text={template}", **TEXT).texts() == [expected]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("template", ["{{ a }}%s{{ b }}", '{{ [a, b]|join("%s") }}'])
def test_a_literal_is_a_token_in_the_template_and_text_in_a_value(make, tokenizers, family, template):
    usual = {"encoder_path": tokenizers[family], "packing": "none"}
    plain = make(["one"], **usual).manifest["tokenizer"]
    (token,) = plain["separator"]
    literal = {"bpe": "<|endoftext|>", "wordpiece": "[SEP]"}.get(family, "</s>")
    records = [{"a": "one", "b": "two"}, {"a": f"one{literal}", "b": f"&lt;{literal[1:]} two"}]
    first, second = make(records, field="text=" + template % literal, ftfy=True, **usual).texts()
    assert first == make([f"one{literal}two"], on_special_token="parse", **usual).texts()[0]
    assert first.count(token) == second.count(token) == 2


def test_an_added_token_that_a_template_has_is_special(make):
    made = make([{"code": "a<file_sep>b"}], field="text=<file_sep>{{ code }}", add_tokens="<file_sep>", packing="none")
    (ids,) = made.texts()
    assert ids[0] == library_encoder(made.folder / "dataset.tokenizer", parse=True)("<file_sep>")[0]
    assert ids.count(ids[0]) == 1


def test_a_template_that_ends_in_the_separator_gets_no_second_one(make, tokenizers):
    made = make(["one"], field="text={{ text }}<|endoftext|>", packing="none", on_special_token="fail")
    assert made.texts() == [library_encoder(tokenizers["bpe"], parse=True)("one<|endoftext|>")]


@pytest.mark.parametrize("has_chat_template", [False, True])
def test_a_prompt_keeps_its_tokens_and_its_mask(make, tmp_path, has_chat_template):
    (tmp_path / "chat.jinja").write_text(CHAT)
    usual = {"objective": "sft", "chunk_size": 64, "packing": "none"}
    usual |= {"chat_template": tmp_path / "chat.jinja"} if has_chat_template else {}
    fields = {"asked": "Q:<|endoftext|>{{ q }}", "prompt": "{{ asked }} A:", "completion": " {{ a }}"}
    expected = make([{"prompt": "Q:<|endoftext|>why A:", "completion": " so"}], on_special_token="parse", **usual)
    assert make([{"q": "why", "a": "so"}], field=fields, **usual).records() == expected.records()


def test_messages_and_labels_can_be_made(make, tmp_path):
    (tmp_path / "chat.jinja").write_text(CHAT)
    usual = {"objective": "sft", "chunk_size": 64, "chat_template": tmp_path / "chat.jinja"}
    messages = [{"role": "user", "content": 'say "a"'}, {"role": "assistant", "content": "a"}]
    template = 'messages=[{"role": "user", "content": {{ q|tojson }}}, {"role": "assistant", "content": "a"}]'
    assert (
        make([{"q": 'say "a"'}], field=template, **usual).shards() == make([{"messages": messages}], **usual).shards()
    )
    records = [{"text": "fine", "stars": 5}, {"text": "poor", "stars": 1}]
    made = make(records, objective="classification", field="label=is {% if stars > 3 %}good{% else %}bad{% endif %}")
    assert made.manifest["labels"] == ["is bad", "is good"]
    assert [record["label_ids"] for record in made.records()] == [[1], [0]]


@pytest.mark.parametrize("content", ['"Q:<|endoftext|>{{ q }}"', '{{ ("Q:<|endoftext|>" ~ q)|tojson }}'])
def test_messages_in_json_keep_their_tokens(make, tmp_path, content):
    (tmp_path / "chat.jinja").write_text(CHAT)
    usual = {"objective": "sft", "chunk_size": 64, "packing": "none", "chat_template": tmp_path / "chat.jinja"}
    template = f'messages=[{{"role": "user", "content": {content} }}, {{"role": "assistant", "content": "user"}}]'
    fields = {"prompt": "Q:<|endoftext|>{{ q }}", "completion": "user"}
    records = [{"q": "why<|endoftext|>"}]
    (record,) = make(records, field=template, **usual).records()
    assert [record] == make(records, field=fields, **usual).records() and record["text"].count(0) == 3


def test_whole_sides_of_a_pair_keep_their_tokens(make):
    usual = {"objective": "preference", "chunk_size": 64}
    sides = {side: f"Q:<|endoftext|>{{{{ q }}}} A: {{{{ {side} }}}}<|end|>" for side in ("chosen", "rejected")}
    record = {"q": "why", "chosen": "so", "rejected": "no"}
    whole = {side: f"Q:<|endoftext|>why A: {record[side]}<|end|>" for side in sides}
    assert make([record], field=sides, **usual).records() == make([whole], on_special_token="parse", **usual).records()


def test_a_system_prompt_in_json_fools_no_comparison(make, tmp_path):
    turns = [("system", PREAMBLE), ("user", "{{ text }}"), ("assistant", "{{ text }}")]
    template = "messages=" + json.dumps([{"role": role, "content": content} for role, content in turns])
    texts = [text.replace('"', "") for text in random_documents(8, words=(14, 20))]
    evaluation = write_jsonl(tmp_path / "eval.jsonl", [PREAMBLE, texts[5]])
    made = make(texts, field=template.replace("\\", "\\\\"), objective="sft", chunk_size=2048, decontaminate=evaluation)
    assert made.manifest["documents"]["kept"] == 7


def test_a_field_that_is_only_kept_hides_nothing_in_the_text(make):
    made = make(["ask jo@corp.org", "corp"], field="source=corp", keep_fields="source", filter="pii", **TEXT)
    assert made.texts() == ["ask email@example.com", "corp"]


def test_an_empty_text_is_a_value_and_a_blank_cell_is_missing(make, tmp_path):
    records = [{"path": "__init__.py", "code": ""}, {"path": "a.py", "code": "x"}]
    table = write_csv(tmp_path / "a.csv", records)
    assert make(records, field="text={{ path }}:{{ code }}", **TEXT).texts() == ["__init__.py:", "a.py:x"]
    with pytest.raises(DataError, match='line 2: --field "text" needs the field "code"'):
        make(table, field="text={{ path }}:{{ code }}", **TEXT)
    for corpus in (records, table):
        template = 'text={{ code|default("-") }}{% if code != "" %}!{% endif %}'
        assert make(corpus, field=template, **TEXT).texts() == ["-", "x!"]


def test_a_field_may_have_a_name_that_jinja_uses(make):
    record = {"namespace": "a", "table": {"values": "b"}}
    template = "text={{ namespace }}{{ table.values }}{% for n in range(2) %}{{ n }}{% endfor %}"
    assert make([record], field=template, **TEXT).texts() == ["ab01"]


@pytest.mark.parametrize("expression", ["a + b", "a * 2"])
def test_cells_are_not_joined_where_numbers_would_be_added(make, tmp_path, expression):
    table = write_csv(tmp_path / "a.csv", [{"a": 1, "b": 2}])
    with pytest.raises(DataError, match=r"x\|int"):
        make(table, field=f"text={{{{ {expression} }}}}", **TEXT)
    assert make(table, field='text={{ a|int * 2 }}{{ a + "-" + b }}', **TEXT).texts() == ["21-2"]


def test_a_template_can_make_the_id(make, tmp_path):
    records = [{"id": number, "text": text} for number, text in enumerate(["one", "two", "three", "three"])]
    (tmp_path / "ids.txt").write_text("web-0\nweb-2\n")
    fields = {"site": "web", "id": "{{ site }}-{{ id }}"}
    made = make(records, field=fields, id_field="id", where="id != 2", exclude_ids=tmp_path / "ids.txt", **TEXT)
    assert made.texts() == ["two"]


def test_workers_and_gigatoken_give_the_same_bytes(make, tmp_path):
    for number in range(3):
        write_jsonl(tmp_path / f"in/{number}.jsonl", [f"{text}<|end|>" for text in random_documents(9, number)])
    settings = {"field": "text=<|start|>{{ text }}", "dedupe": True}
    expected = make(tmp_path / "in", **settings).shards()
    assert make(tmp_path / "in", processes=2, tokenizer_engine="gigatoken", **settings).shards() == expected


def test_a_question_can_have_a_template(make, tokenizers):
    usual = {"objective": "question_answering", "encoder_path": tokenizers["wordpiece"], "chunk_size": 64}
    record = {"id": "a", "q": "who", "context": "the heron did", "answers": {"text": ["heron"], "answer_start": [4]}}
    expected = make([record | {"question": "Question: who"}], **usual).shards()
    assert make([record], field="question=Question: {{ q }}", **usual).shards() == expected


@pytest.mark.parametrize("skips", [False, True])
def test_a_name_that_no_record_has_is_one_error_that_lists_the_fields(make, tmp_path, skips):
    records = [{"title": "a", "body": "b"}] * 3
    for corpus in (records, write_csv(tmp_path / "a.csv", records)):
        with pytest.raises(pipeline.PipelineError) as raised:
            make(corpus, field="text={% if titel %}x{% endif %}{{ titel }}", on_bad_record="skip" if skips else "fail")
        (problem,) = raised.value.problems
        assert re.search('"titel".* are "title", "body"', problem.what)
        assert "Did you mean title?" in problem.fix


@pytest.mark.parametrize(
    ("later", "use"),
    [
        ({}, "b|join"),
        ({"b": None}, "b[0]|trim"),
        ({"b": float("nan")}, '"" ~ b|first'),
        ({"b": [None]}, "b|join"),
    ],
)
def test_a_later_record_without_the_value_is_bad(make, later, use):
    records = [{"a": "x", "b": ["y"]}, {"a": "x", "b": ["z"]}, {"a": "x"} | later]
    settings = {"field": f"text={{{{ a }}}}{{{{ {use} }}}}", **TEXT}
    with pytest.raises(DataError, match='line 3: --field "text" needs the field "b"'):
        make(records, **settings)
    made = make(records, on_bad_record="skip", **settings)
    assert (made.texts(), made.manifest["documents"]["skipped"]["bad_record"]) == (["xy", "xz"], 1)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{{ a }}", "NAME=TEMPLATE"),
        ("text={{ a ", 'the template of --field "text", line 1'),
        ("txet={{ a }}", "nothing reads.*\n.*Did you mean text"),
        ("text={{ b }}", "not text; found a list\n.*join"),
        ("text={{ a ~ b }}", "not text; found a list"),
        ("text={{ a.__class__ }}", '"a.__class__"'),
        ("text={{ a * 10**9 }}", "makes more than 256.0 MB"),
        ("text={% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "does not finish"),
    ],
)
def test_a_mistake_in_a_template_is_explained(make, entry, message):
    with pytest.raises((SettingsError, DataError), match=message):
        make([{"a": "x", "b": ["y"]}], field=entry)


def test_the_fixed_text_fools_no_comparison(make, tmp_path):
    texts = random_documents(40, words=(14, 20))
    near = texts[0].upper()
    evaluation = write_jsonl(tmp_path / "eval.jsonl", [PREAMBLE, texts[5]])
    settings = {"dedupe": True, "near_dedupe": True, "decontaminate": evaluation, "validation_fraction": 0.3, **TEXT}
    without = make([*texts, texts[1], near], **settings)
    made = make([*texts, texts[1], near], field=f"text={PREAMBLE}\n{{{{ text }}}}", **settings)
    assert sum(made.manifest["documents"]["skipped"].values()) == 3
    for split in ("train", "validation"):
        assert made.texts(split) == [f"{PREAMBLE}\n{text}" for text in without.texts(split)] != []


def test_examples_are_compared_by_their_values(make):
    records = [{"q": text, "ok": True} for text in random_documents(20, words=(8, 12))]
    records += [records[0], records[1] | {"ok": False}]
    fields = [f"inputs={PREAMBLE} {{{{ q }}}}", "targets={% if ok %}yes{% else %}no{% endif %}"]
    made = make(records, objective="seq2seq", field=fields, chunk_size=2048, near_dedupe=True)
    assert made.manifest["documents"]["kept"] == 21


def test_repeated_lines_go_from_the_values_only(make, tmp_path, tokenizers):
    records = [{"path": name, "code": f"the same licence\n{name} = 1"} for name in "ab"]
    templated = Input(
        write_jsonl(tmp_path / "a.jsonl", records), field=r"text=<|endoftext|>A file:\n{{path}}\n{{code}}"
    )
    inputs = [templated, write_jsonl(tmp_path / "b.jsonl", ["the same licence\nplain"])]
    expected = ["<|endoftext|>A file:\na\nthe same licence\na = 1", "<|endoftext|>A file:\nb\nb = 1", "plain"]
    assert make(input_dir=inputs, dedupe_lines=5, **TEXT).texts() == expected
    assert make(input_dir=inputs, dedupe_lines=5, minimum_size=1, **TEXT).texts() == expected
    encode = library_encoder(tokenizers["bpe"], parse=True)
    made = make(input_dir=inputs, dedupe_lines=5, packing="none")
    assert made.texts() == [encode(f"{text}<|endoftext|>") for text in expected]
    assert made.manifest["statistics"]["text_bytes"] == sum(map(len, expected))


def test_filters_change_the_values_and_later_steps_see_the_whole_field(make):
    def shout(record):
        return record | {"text": record["text"].replace("call", "CALL")}

    records = [{"body": "call jo@corp.org", "n": 1}, {"n": 0}, {"body": "other", "n": 2}]
    fields = ["text=From help@corp.org: {{ body }}", "name=doc-{{ n }}"]
    filters = ["pii", "where:text.startswith('From help') and name != 'doc-2'", shout]
    made = make(records, field=fields, where="body", filter=filters, keep_fields="name", **TEXT)
    assert made.records() == [{"text": "From help@corp.org: CALL email@example.com", "name": "doc-1"}]
    assert make(records, field=fields[::-1], where="name == 'doc-2'", **TEXT).texts() == ["From help@corp.org: other"]
    with pytest.raises(DataError, match="changed the text that the template"):
        make(records[:1], field=fields[0], filter=lambda record: {"text": record["text"].lower()}, **TEXT)


def test_templates_come_from_a_table_of_an_input_from_flags_and_for_documents(make, tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", [{"code": "x"}])
    (tmp_path / "a.toml").write_text(f"[[input]]\npath = '{corpus}'\nfield = {{ text = '1 {{{{ code }}}}' }}\n")
    config = parse_config("create", ["--config", str(tmp_path / "a.toml"), "--field", "text=2 {{ text }}"])
    assert make(input_dir=config.input_dir, **TEXT).texts() == ["2 1 x"]
    own = Input(documents=[{"code": "x\ud800"}], field="text=3 {{ code }}")
    made = make(input_dir=[own], **TEXT)
    assert (made.texts(), made.manifest["statistics"]["surrogates_replaced"]) == (["3 x\ufffd"], 1)


def test_a_template_for_str_format_is_refused_and_latex_is_not(make):
    records = [{"question": "Why?"}]
    with pytest.raises(SettingsError, match=r'would write "\{question\}" as it is'):
        make(records, field=r"text=Q:\n{question}", **TEXT)
    for template, text in [("{% raw %}{question}{% endraw %}", "{question}"), (r"\sqrt{x}", r"\sqrt{x}")]:
        made = make([{"text": "Why?"}], field=f"note={template}", keep_fields=["note"], **TEXT)
        assert made.records() == [{"text": "Why?", "note": text}]


def test_a_template_with_a_syntax_error_is_the_only_problem(make):
    with pytest.raises(SettingsError) as raised:
        make([{"Topic Name": "Owls"}], field="text={{ Topic Name }}")
    (problem,) = raised.value.problems
    assert 'this["a name"]' in problem.fix


def test_the_advice_for_a_kept_field_that_some_records_lack_works(make):
    records = [{"text": "One.", "url": "a"}, {"text": "Two."}]
    with pytest.raises(DataError) as raised:
        make(records, keep_fields=["url"], **TEXT)
    template = re.search("--field '(.*?)'", str(raised.value))[1]
    assert [row["url"] for row in make(records, keep_fields=["url"], field=template, **TEXT).records()] == ["a", ""]
