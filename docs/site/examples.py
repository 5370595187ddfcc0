"""An MkDocs hook that puts the examples on the site, so that a link to one works there as in the repository."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

EXAMPLES = Path(__file__).parents[2] / "examples"


def on_files(files, config):
    for script in sorted(EXAMPLES.glob("*.py")):
        page = f"# `{script.name}`\n\n```python\n{script.read_text(encoding='utf-8')}```\n"
        address = f"examples/{script.stem}.md"
        files.append(File.generated(config, address, content=page, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)
