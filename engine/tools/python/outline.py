"""A page's accessibility tree as indented lines, with a reference for each thing that can be used."""

from __future__ import annotations

import json
from collections.abc import Callable

from chromium import Failure, Json

MAX_DEPTH = 20
CONTROLS = {
    *[
        "button",
        "checkbox",
        "combobox",
        "link",
        "listbox",
        "menuitem",
        "menuitemcheckbox",
        "menuitemradio",
        "option",
        "radio",
        "searchbox",
    ],
    *[
        "slider",
        "spinbutton",
        "switch",
        "tab",
        "textbox",
        "treeitem",
        "DisclosureTriangle",
        "Date",
        "DateTime",
        "InputTime",
    ],
}
# They only group what is in them.
UNSAID = {
    *[
        "generic",
        "none",
        "paragraph",
        "RootWebArea",
        "MenuListPopup",
        "LabelText",
        "LineBreak",
        "ListMarker",
        "rowgroup",
    ]
}
UNSAID |= {"InlineTextBox", "LayoutTable", "LayoutTableRow", "LayoutTableCell", "strong", "emphasis"}
STATES = ("checked", "disabled", "expanded", "pressed", "required", "selected")


def value(holder: Json, key: str) -> str:
    return str(holder.get(key, {}).get("value", ""))


class Outline:
    """No reference is used twice, so that one from an earlier page finds nothing and not something else."""

    def __init__(self, call: Callable[[str, Json], Json], last: int) -> None:
        self.call = call
        self.last = last
        self.references: dict[int, int] = {}
        # Those that a script listens to, whatever their role.
        self.clickable: set[int] = set()

    def node_of(self, reference: str) -> int:
        for node, number in self.references.items():
            if reference.lstrip("@") == f"e{number}":
                return node
        raise Failure(f"the page has no {reference}; take a new snapshot")

    def lines(self, frame: Json | None = None, depth: int = 0) -> list[str]:
        if frame is None:
            documents = self.call("DOMSnapshot.captureSnapshot", {"computedStyles": []})["documents"]
            all_nodes = [it["nodes"] for it in documents]
            self.clickable = {it["backendNodeId"][place] for it in all_nodes for place in it["isClickable"]["index"]}
        nodes = self.call("Accessibility.getFullAXTree", frame or {})["nodes"]
        by_id, lines = {it["nodeId"]: it for it in nodes}, []
        stack = [(it, depth, "") for it in nodes[:1]]
        while stack:
            node, depth, said = stack.pop()
            role, name = value(node, "role"), value(node, "name").strip()
            is_repeated = role == "StaticText" and name in said
            line = "" if node.get("ignored") or is_repeated else self.describe(node, role, name)
            if line:
                lines.append(f"{'  ' * min(depth, MAX_DEPTH)}- {line}")
                depth, said = depth + 1, f"{name} {value(node, 'value')}"
            if role == "Iframe":
                inner = self.call("DOM.describeNode", {"backendNodeId": node["backendDOMNodeId"]})["node"]
                try:
                    lines += self.lines({"frameId": inner["frameId"]}, depth)
                except (Failure, KeyError):
                    lines[-1:] = [f"{it} (it cannot be read)" for it in lines[-1:]]
            elif role != "StaticText":
                stack += [(by_id[it], depth, said) for it in reversed(node.get("childIds", [])) if it in by_id]
        return lines

    def describe(self, node: Json, role: str, name: str) -> str:
        properties = {it["name"]: value(it, "value").lower() for it in node.get("properties", [])}
        is_control = role in CONTROLS or (properties.get("focusable") == "true" and role != "RootWebArea")
        is_control |= node.get("backendDOMNodeId") in self.clickable and role not in ("RootWebArea", "LabelText")
        if role == "StaticText":
            return name and f"text: {' '.join(name.split())}"
        if role in UNSAID and not is_control:
            return ""
        words = [role, *([json.dumps(name, ensure_ascii=False)] if name else [])]
        if is_control and "backendDOMNodeId" in node:
            if node["backendDOMNodeId"] not in self.references:
                self.last += 1
                self.references[node["backendDOMNodeId"]] = self.last
            words.append(f"[@e{self.references[node['backendDOMNodeId']]}]")
        words += [f"[{it}]" for it in STATES if properties.get(it) in ("true", "mixed")]
        if value(node, "value"):
            words.append(f"= {json.dumps(value(node, 'value'), ensure_ascii=False)}")
        return " ".join(words)
