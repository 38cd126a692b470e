"""Tables and figures through a real TeX, read back from the PDF."""

import re
import subprocess
from xml.etree import ElementTree

import pytest
from runs import HOSTILE, write_run

PREAMBLE = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"


@pytest.fixture
def typeset(tool, tmp_path):
    pdflatex = tool("pdflatex", package="texlive-latex-base texlive-latex-recommended")
    pdftotext = tool("pdftotext", package="poppler-utils")

    def text_of(body):
        (tmp_path / "paper.tex").write_text(f"{PREAMBLE}\n{body}\n\\end{{document}}\n")
        command = [pdflatex, "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout
        log = (tmp_path / "paper.log").read_text(errors="replace")
        for fault in ("Overfull", "Missing character", "Float too large"):
            assert fault not in log
        return subprocess.check_output(
            [pdftotext, "-layout", tmp_path / "paper.pdf", "-"], text=True
        )

    return text_of


def squeezed(text):
    """Without what TeX's default fonts draw as rules, accents or curled quotes."""
    return "".join(letter for letter in text if letter not in " _^~ˆ˜'`‘’")


def test_a_paper_with_tables_and_a_figure_compiles(kvbench, sweep, typeset, tmp_path):
    latex = ["table", sweep, "--format", "latex", "--length", 1024]
    kvbench("plot", sweep, "--output", tmp_path / "figure.pdf")
    text = typeset(
        kvbench(*latex, "--max-loss", 10).stdout
        + kvbench(*latex, "--columns", "task", "--ratio", 0.5).stdout
        + kvbench(*latex, "--columns", "stats").stdout
        + r"\noindent\includegraphics[width=\linewidth]{figure}"
    )
    # Each tenth sample is wrong without compression.
    for expected in ("90.0", "average", "p (Holm)", "−", "measured compression ratio"):
        assert expected in text


def test_texts_stay_text_in_latex(kvbench, hostile, typeset):
    text = typeset(kvbench("table", hostile, "--format", "latex", "--columns", "task").stdout)
    for shown in [*list(HOSTILE.values())[:-1], "caf[U+FFFD]", "[U+4E2D]", "a|b_$x$ #1", "{vt}"]:
        assert squeezed(shown) in squeezed(text)


def test_a_table_over_tasks_has_the_users_caption_and_label(kvbench, sweep, typeset):
    caption = "Scores of “our” press — 50% & more, 4× smaller"
    options = (
        "--format=latex",
        "--columns=task,ratio",
        "--length=1024",
        "--protocol=question_hidden",
    )
    latex = kvbench("table", sweep, *options, "--caption", caption, "--label=tab:my_main").stdout
    assert latex.count(r"\begin{table}") == 1
    assert r"\label{tab:my_main}" in latex
    text = typeset(latex)
    assert squeezed(f"Table 1: {caption}\n") in squeezed(text)
    assert "95% interval" in text


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    presses = {
        "snapkv(window_size=4)": 0.6,
        "snapkv(window_size=16)": 0.3,
        "snapkv": 0.2,
        "knorm": 1,
    }
    return write_run(tmp_path_factory.mktemp("ablation"), presses)


@pytest.mark.parametrize(
    ("intervals", "shape"), [("bands", "PolyCollection"), ("bars", "LineCollection"), ("none", "")]
)
def test_a_figure_takes_a_size_labels_and_a_kind_of_interval(
    kvbench, ablation, tmp_path, intervals, shape
):
    file = tmp_path / "figure.svg"
    options = "--width=3.25", "--height=2", "--x-label=w in $", "--y-label=Accuracy", "--title="
    kvbench(
        "plot",
        ablation,
        "--figure=param:window_size",
        f"--intervals={intervals}",
        *options,
        "--output",
        file,
    )
    svg = ElementTree.parse(file).getroot()
    assert (svg.get("width"), svg.get("height")) == ("234pt", "144pt")
    texts = {node.text for node in svg.findall(".//{*}text")}
    assert texts >= {"w in $", "Accuracy", "4", "16", "64", "snapkv", "knorm", "none"}
    assert set(re.findall(r"(?:Poly|Line)Collection", file.read_text())) == {shape} - {""}


def test_a_long_table_is_split_between_pages(kvbench, typeset, tmp_path):
    presses = [f"press{index}x" for index in range(70)]
    run = write_run(tmp_path / "run", dict.fromkeys(presses, 1), samples=1)
    text = typeset(kvbench("table", run, "--format", "latex").stdout)
    assert all(press in text for press in presses)


def test_a_figure_is_valid_svg_and_the_same_each_time(kvbench, hostile, tmp_path):
    files = [tmp_path / "one.svg", tmp_path / "two.SVG"]
    for file in files:
        kvbench("plot", hostile, "--figure", "bytes", "--title", "$5 & <6>", "--output", file)
    texts = {node.text for node in ElementTree.parse(files[0]).findall(".//{*}text")}
    assert texts >= {"$5 & <6>", "cache (MiB)", *HOSTILE.values()}
    assert files[0].read_bytes() == files[1].read_bytes()


def test_a_figure_that_cannot_be_drawn_leaves_no_file(kvbench, sweep, tmp_path):
    def refusal(name, *words):
        return kvbench("plot", sweep, "--output", tmp_path / name, *words, status=2).stderr

    assert "must end in .svg, .pdf or .png" in refusal("a.eps")
    assert 'did you mean "score"' in refusal("a.svg", "--metric", "scor")
    assert "leaves no room" in refusal("a.svg", "--width=1", "--height=1")
    assert list(tmp_path.iterdir()) == []
