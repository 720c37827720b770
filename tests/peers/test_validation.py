"""Validation beside the real pydantic and zod: an answer passes if and only if they take it."""

import datetime
import enum
import ipaddress
import json
import subprocess
import uuid
from typing import Annotated, Literal
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import openai
import pytest
from pydantic import AnyUrl, BaseModel, ConfigDict, Field, ValidationError, create_model

from dialects import Answer, document
from provider import Provider, Reply
from proxy import PEERS_DIR, steadfast

UUID = "123e4567-e89b-12d3-a456-426614174000"
SCALARS = [
    None,
    True,
    0,
    1,
    2,
    2.0,
    2.5,
    99,
    -1,
    "",
    "2",
    " 2 ",
    "2.5",
    "99",
    "true",
    "no",
    "x",
    [],
    {},
]
WORDS = ["José", "Jose", "a b", "٣", "3", "😀", "😀😀😀", "a\n", 3, None]
TIMES = [
    *[
        "2024-02-29",
        "2023-02-29",
        "2024-1-1",
        "next week",
        "2024-02-29T00:00:00",
        "2024-02-29 10:00",
    ],
    *[
        "2024-02-29T10:00:00Z",
        "2024-02-29T10:00:00.5+01:00",
        "2024-02-29T24:00:00Z",
        "12:30",
        "12:30:00",
    ],
    *["12:30:00Z", "P1D", "PT1.5S", "-P1W", "3 days", "P", 0, None],
]
NAMES = [
    *[
        UUID,
        UUID.replace("-", ""),
        "x",
        "https://example.org/月球",
        "https://example.org/a b",
        "/path",
    ],
    *["mailto:a@example.org", "a@example.org", "a@b", "10.0.0.1", "10.0.0.256", "::1", ""],
]
LISTS = [[], [1], [1, 1], [1, "a"], ["1"], [1, "a", 2], "[1]", None]
OBJECTS = [
    *[
        {},
        {"a": 1},
        {"a": "1"},
        {"a": "x"},
        {"a": 1, "b": None},
        {"a": 1, "b": "x"},
        {"a": 1, "z": 1},
    ],
    *[
        {"kind": "cat", "a": 1},
        {"kind": "dog", "a": 1},
        {"kind": "cow"},
        {"a": 1, "next": {"a": 2}},
    ],
    *[{"a": 1, "next": {"a": []}}, None],
]


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Node(BaseModel):
    a: int
    b: str = "b"
    next: "Node | None" = None


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    a: int


class Cat(BaseModel):
    kind: Literal["cat"]
    a: int


class Dog(BaseModel):
    kind: Literal["dog"]


PYDANTIC = [
    (SCALARS, [int, float, bool, str, int | None, int | str, Level, Literal["x", "no"]]),
    (SCALARS, [Annotated[int, Field(gt=0, le=2)], Annotated[float, Field(multiple_of=0.2)]]),
    (WORDS, [Annotated[str, Field(pattern=pattern)] for pattern in [r"^\w+$", r"^\d$"]]),
    (WORDS, [Annotated[str, Field(min_length=2, max_length=3)]]),
    (TIMES, [datetime.date, datetime.datetime, datetime.time, datetime.timedelta]),
    (NAMES, [uuid.UUID, AnyUrl, ipaddress.IPv4Address, ipaddress.IPv6Address]),
    (LISTS, [list[int], set[int], tuple[int, str], Annotated[list[int], Field(min_length=1)]]),
    (OBJECTS, [Node, Closed, dict[str, int], Annotated[Cat | Dog, Field(discriminator="kind")]]),
]
ZOD = [
    (
        SCALARS,
        ["z.number()", "z.boolean()", "z.string()", "z.string().nullable()", "z.enum(['x', 'no'])"],
    ),
    (SCALARS, ["z.number().int().positive().max(2)", "z.union([z.literal(1), z.string()])"]),
    (WORDS, [r"z.string().regex(/^\w+$/)", r"z.string().regex(/^(?!a)\d$/)", "z.string().min(3)"]),
    (
        TIMES,
        [
            "z.string().date()",
            "z.string().datetime()",
            "z.string().time()",
            "z.string().duration()",
        ],
    ),
    (NAMES, ["z.string().uuid()", "z.string().url()", "z.string().email()"]),
    (LISTS, ["z.array(z.number()).min(1)"]),
    (OBJECTS, ["z.object({a: z.number(), b: z.string().default('b')})", "node", "pet"]),
]
# Each schema as `toJSONSchema` and OpenAI's helper write it, and zod's verdict on each value.
ASK_ZOD = """
import { readFileSync } from "node:fs";
import { zodFunction } from "openai/helpers/zod";
import { z } from "zod";
const node = z.object({ a: z.number(), get next() { return node.nullable().default(null); } });
const pet = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("cat"), a: z.number() }), z.object({ kind: z.literal("dog") })]);
console.log(JSON.stringify(JSON.parse(readFileSync(0)).map(([source, values]) => {
  const parameters = z.object({ value: eval(source) });
  const strict = zodFunction({ name: "f", parameters }).function;
  const schemas = [{ parameters: z.toJSONSchema(parameters) }, strict];
  return [schemas, values.map((value) => parameters.safeParse({ value }).success)];
})));
"""


@pytest.fixture(scope="module")
def passes():
    settings = "validation = { structured_output = true, max_attempts = 1 }"

    def repeat(body):
        said = Answer("a", body["messages"][0]["content"])
        return Reply([document("chat", said)], content_type="application/json")

    with Provider(repeat) as provider, steadfast(provider.url, settings) as proxy:
        opener = build_opener(ProxyHandler({}))

        def passes(function, value):
            schema = {"schema": function["parameters"], "strict": function.get("strict")}
            body = {
                "model": "m",
                "messages": [{"role": "user", "content": json.dumps({"value": value})}],
                "response_format": {"type": "json_schema", "json_schema": schema},
            }
            try:
                opener.open(f"{proxy.url}/v1/chat/completions", json.dumps(body).encode()).close()
            except HTTPError as refusal:
                assert refusal.code == 422, refusal.read()
                return False
            return True

        yield passes


def pydantic_takes(model, value):
    try:
        model.model_validate_json(json.dumps({"value": value}))
    except ValidationError:
        return False
    return True


def test_pydantic(passes):
    disagreements = []
    for values, kinds in PYDANTIC:
        for kind in kinds:
            model = create_model("Model", value=(kind, ...))
            functions = [{"parameters": model.model_json_schema()}]
            # The strict form closes every object, so one that was closed already cannot be told.
            if kind is not Closed:
                functions.append(openai.pydantic_function_tool(model)["function"])
            for value in values:
                takes = pydantic_takes(model, value)
                if any(passes(function, value) != takes for function in functions):
                    disagreements.append((kind, value, takes))
    assert not disagreements, "\n".join(map(str, disagreements))


def test_zod(passes):
    cases = [(source, values) for values, sources in ZOD for source in sources]
    command = ["node", "--input-type=module", "--eval", ASK_ZOD]
    printed = subprocess.check_output(
        command, cwd=PEERS_DIR / "node", input=json.dumps(cases), text=True
    )
    disagreements = [
        (source, value, takes)
        for (source, values), (functions, verdicts) in zip(cases, json.loads(printed), strict=True)
        for value, takes in zip(values, verdicts, strict=True)
        if any(passes(function, value) != takes for function in functions)
    ]
    assert not disagreements, "\n".join(map(str, disagreements))
