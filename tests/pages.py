"""Reads figures back from a report's page."""

import html
import re

import probe


def page_of(*results):
    return probe.report(results, "page.html").read_text()


def cells(page, tag="td"):
    """The first text of each cell: a value without its interval, or a heading."""
    return [html.unescape(text) for text in re.findall(f"<{tag}(?: [^>]*)?>([^<]+)", page)]
