"""Fuses neighbouring native operators of a training graph into one, which ops/csrc/fused.h runs.

MXNet plans a graph anew for each shape, and packed batches rarely repeat one. That and its cost for each operator are
most of a small model's time. A fused operator is one node to MXNet, and the graph before fusing is its reference.
"""

import collections
import json
from collections.abc import Callable
from typing import Any

from sockeye_lite.core.backend import Symbol, mx

Node = dict[str, Any]  # as in a symbol's JSON
Entry = tuple[int, int]  # a node, and one of its outputs

# The operators of MXNet that have a twin in fused.h, with the attributes that it follows, and their possible values.
_TWINS: dict[str, tuple[str, dict[str, tuple[str, ...] | None]]] = {
    "elemwise_add": ("add", {}),
    "_mul_scalar": ("scale", {"scalar": None}),
    "take": ("take", {}),
    "Concat": ("concat", {"num_args": None, "dim": ("0", "1")}),
    "Reshape": ("flatten", {"shape": ("(0, -1)",)}),
}
_MOST_OUTPUTS = 5  # of a native operator
# The inputs of native operators that never get a gradient.
_CONSTANT = {"noise", "rows", "spans", "query_spans", "key_spans", "sentences", "rotary", "state_mask", "indices"}
_CONSTANT |= {"labels", "copyable", "generable", "matches", "rivals", "weight_gradient"}


def fuse(symbol: Symbol, is_weight: Callable[[str], bool], is_trained: Callable[[str], bool]) -> Symbol:
    """Returns a graph that computes the same. The functions say which variables are weights, and which learn."""
    graph = json.loads(symbol.tojson())
    nodes: list[Node] = graph["nodes"]
    for node in nodes:
        node["inputs"] = [(number, output) for number, output, _ in node["inputs"]]
    heads = [(number, output) for number, output, _ in graph["heads"]]
    stages = _stages(nodes, is_weight)
    for node, stage in zip(nodes, stages, strict=True):
        sources = [nodes[number] for number, _ in node["inputs"]]
        node["learns"] = any(each["learns"] for each in sources) if sources else is_trained(node["name"])
        if stage % 2:
            node["gradients"] = _gradient_flags(node, nodes, is_weight)

    users = collections.defaultdict(set)
    for node, stage in zip(nodes, stages, strict=True):
        for entry in node["inputs"]:
            users[entry].add(stage)
    rebuilt: list[Node] = []
    moved: dict[Entry, Entry] = {}
    for stage in sorted(set(stages)):
        numbers = [number for number, own in enumerate(stages) if own == stage]
        if stage % 2:
            results = sorted(
                e for e in {*users, *heads} if stages[e[0]] == stage and (e in heads or users[e] - {stage})
            )
            fused = _fused_node(nodes, numbers, results)
            moved |= {entry: (len(rebuilt), place) for place, entry in enumerate(results)}
            rebuilt.append(fused | {"inputs": [[*moved[entry], 0] for entry in fused["inputs"]]})
            continue
        for number in numbers:
            moved |= {entry: (len(rebuilt), entry[1]) for entry in [(number, 0), *users, *heads] if entry[0] == number}
            node = {key: value for key, value in nodes[number].items() if key != "learns"}
            rebuilt.append(node | {"inputs": [[*moved[entry], 0] for entry in node["inputs"]]})
    variables = [number for number, node in enumerate(rebuilt) if node["op"] == "null"]
    ends = [[*moved[entry], 0] for entry in heads]
    return mx.sym.load_json(
        json.dumps({"nodes": rebuilt, "arg_nodes": variables, "heads": ends, "attrs": graph["attrs"]})
    )


def _stages(nodes: list[Node], is_weight: Callable[[str], bool]) -> list[int]:
    """Gives each node the earliest stage after its inputs. Those of an odd stage are fused, and the others not."""
    stages: list[int] = []
    for node in nodes:
        sources = [number for number, _ in node["inputs"]]
        # A twin computes only in floats, which weights and the results of native operators are.
        has_floats = any(stages[each] % 2 or is_weight(nodes[each]["name"]) for each in sources)
        is_fused = node["op"].startswith("sl_") or (has_floats and _has_twin(node))
        latest = max((stages[each] for each in sources), default=0)
        stages.append(latest + (latest % 2 != is_fused))
    return stages


def _has_twin(node: Node) -> bool:
    known = _TWINS[node["op"]][1] if node["op"] in _TWINS else None
    attributes = node.get("attrs", {}).items()
    return known is not None and all(key in known and value in (known[key] or [value]) for key, value in attributes)


def _input_names(node: Node) -> list[str]:
    if node["op"] in _TWINS:
        return ["x", "indices"] if node["op"] == "take" else ["x"] * len(node["inputs"])
    return str(node["attrs"]["inputs"]).split()


def _gradient_flags(node: Node, nodes: list[Node], is_weight: Callable[[str], bool]) -> str:
    """Says for each input whether the node writes its gradient (w), passes its own on (p), or gives it none (n).

    The node then reads constants without the `BlockGrad` around them.
    """
    flags, frozen = "", node.get("attrs", {}).get("frozen", "").split()
    for place, name in enumerate(_input_names(node)):
        source = nodes[node["inputs"][place][0]]
        inner = nodes[source["inputs"][0][0]] if source["op"] == "BlockGrad" else None
        if name in _CONSTANT and inner and inner["op"] == "null" and not is_weight(inner["name"]):
            node["inputs"][place] = source["inputs"][0]
        passes = name == "residual" or node["op"] in ("elemwise_add", "Reshape")
        flags += "n" if name in _CONSTANT or name in frozen or not node["learns"] else "p" if passes else "w"
    return flags


def _fused_node(nodes: list[Node], numbers: list[int], results: list[Entry]) -> Node:
    """Returns the node that runs these. Its program has a line for each, whose values are numbered as they appear."""
    inside = set(numbers)
    inputs = list(dict.fromkeys(e for number in numbers for e in nodes[number]["inputs"] if e[0] not in inside))
    values = {entry: place for place, entry in enumerate(inputs)}
    lines = []
    for number in numbers:
        node = nodes[number]
        name = _TWINS[node["op"]][0] if node["op"] in _TWINS else node["op"].removeprefix("sl_")
        attributes = {"dim": "1"} | node.get("attrs", {}) | {"inputs": " ".join(_input_names(node))}
        attributes |= {
            "reads": " ".join(str(values[entry]) for entry in node["inputs"]),
            "gradients": node["gradients"],
        }
        attributes["writes"] = str(first := max(values.values()) + 1)
        values |= {(number, output): first + output for output in range(_MOST_OUTPUTS)}
        lines.append("\t".join([name, *(f"{key}={value}" for key, value in attributes.items())]))
    attributes = {
        "program": "\n".join(lines),
        "inputs": " ".join("variable" if nodes[number]["op"] == "null" else "result" for number, _ in inputs),
        "results": " ".join(str(values[entry]) for entry in results),
    }
    return {"op": "sl_fused", "name": f"fused{numbers[0]}", "attrs": attributes, "inputs": inputs}
