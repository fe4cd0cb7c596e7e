"""Reads a confusable-needle prompt by the shapes of its names and values, with no access to the generator."""

import re

VALUE = re.compile(
    r"[A-Z]{3}-\d{4}|[A-Z][a-z]+ \d\d?, \d{4}|\$\d+\.\d+M|(?!Project|By )\b[A-Z][a-z]+ (?!Project)[A-Z][a-z]+"
)
PROJECT = re.compile(r"Project ([A-Z][a-z]+)")


def document_of(prompt):
    return prompt.partition("Document:\n")[2].rpartition("\n\nQuestion: ")[0]


def facts_in(prompt):
    """(project, value), in the document's order."""
    sentences = (text for text in document_of(prompt).split(". ") if "Project" in text)
    found = ((PROJECT.search(text), VALUE.search(PROJECT.sub("", text))) for text in sentences)
    return [(project[1], value[0]) for project, value in found if project and value]


def asked_project(prompt):
    return PROJECT.search(prompt.rpartition("\n\nQuestion: ")[2])[1]


def read(prompt):
    return dict(facts_in(prompt)).get(asked_project(prompt), "unknown")
