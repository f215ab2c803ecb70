"""The pieces of a self-contained HTML page. All text is escaped here."""

from collections.abc import Iterable
from html import escape

from pnnjax.report.table import Table
from pnnjax.store.formats import FORMAT_VERSION, REPORT_OPENING

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem;
       color: #1a1a1a; background: white }
h1 { font-size: 1.5rem; margin-bottom: 0 } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .2rem 1.4rem .2rem 0; text-align: left; border-bottom: 1px solid #ddd }
.note { color: #555; font-size: .9rem }
td:first-child, td:nth-child(2) { white-space: nowrap }
.answers { width: 100%; table-layout: fixed } .answers p { margin: .4rem 0 }
.answers td { white-space: normal; vertical-align: top; padding-bottom: .8rem }
svg { width: 100%; height: auto; margin-top: 1rem } pre { background: #f5f5f5; padding: 1rem }
"""


def html_table(table: Table) -> str:
    def row(cells: Iterable[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    if not table.rows:
        return ""
    body = row(table.header, "th") + "\n".join(row(cells, "td") for cells in table.rows)
    return f"<h2>{escape(table.title)}</h2><table>{body}</table>"


def html_list(title: str, lines: Iterable[str]) -> str:
    return f"<h2>{title}</h2><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"


def paragraphs(lines: Iterable[str], style: str = "") -> str:
    return "".join(f'<p class="{style}">{escape(line)}</p>' for line in lines)


def html_page(title: str, parts: Iterable[str]) -> str:
    return (
        f'{REPORT_OPENING}<meta name="format_version" content="{FORMAT_VERSION}">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>"
        f"<h1>{escape(title)}</h1>\n" + "\n".join(parts) + "\n</body></html>\n"
    )
