"""Splits a CSV file or a JSON list into rows. kvbench runs this script.

Usage: table.py csv|json NAME COLUMN... < TEXT

TEXT is the file's content in UTF-8, NAME is its name for messages, and the COLUMNs are the names
that kvbench looks for. The output is JSON lines, and `line` is where a row starts in the file:

csv   The column names, and then [line, fields] for each row.
json  Whether the text around the rows still needs a check, and then [line, offset, size] for each
      row, in bytes. There is no output at all if the text is not a list but JSON lines.

Bad input ends with status 2, and its message is the only output.
"""

import csv
import json
import os
import re
import signal
import sys
from collections.abc import Iterator

LONGEST_ROW = 64 << 20
MOST_COLUMNS = 1000
MOST_TITLE_LINES = 50

Spans = list[tuple[int, int]]


class RowError(Exception):
    """Its arguments are the row's line number and the cause."""


def decoded(data: bytes) -> str:
    """Each invalid byte becomes one U+FFFD, as it does elsewhere in kvbench."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return re.sub("[\udc80-\udcff]", "\ufffd", data.decode(errors="surrogateescape"))


def column_key(name: str) -> str:
    return re.sub("[ -]", "_", name.strip().lower())


def check_size(line: int, size: int) -> None:
    if size > LONGEST_ROW:
        raise RowError(line, f"the row is longer than the limit of {LONGEST_ROW >> 20} MiB")


class CsvFile:
    def __init__(self, data: bytes, columns: set[str]) -> None:
        """The header is the line near the top that names most of the columns."""
        self.lines = data.splitlines(keepends=True) or [b""]
        filled = (index for index, line in enumerate(self.lines) if line.strip(b"\r\n"))
        candidates = []
        for index, _ in zip(filled, range(MOST_TITLE_LINES + 1), strict=False):
            line = decoded(self.lines[index][: 64 << 10]).replace('"', "")
            for separator in ",;\t":
                known = len(columns & set(map(column_key, line.split(separator))))
                candidates.append((-known, index, -line.count(separator), ",;\t".index(separator)))
        _, self.start, _, choice = min(candidates, default=(0, 0, 0, 0))
        self.separator = ",;\t"[choice]
        header, mark = self.lines[self.start], self.separator.encode()
        self.is_padded = mark != b"\t" and header.count(mark) == header.count(mark + b" ")

    def rows(self) -> Iterator[object]:
        header, at = self.row_at(self.start, 0)
        # A spreadsheet pads its lines with empty fields.
        width = max((index + 1 for index, name in enumerate(header) if name.strip()), default=0)
        yield header[:width]
        while at < len(self.lines):
            line = at + 1
            fields, at = self.row_at(at, len(header))
            # Files that were concatenated repeat their header.
            if fields == header or not any(map(str.strip, fields)):
                continue
            if len(fields) < width or any(map(str.strip, fields[len(header) :])):
                raise RowError(line, f"{len(fields)} fields, but the header has {width}")
            yield line, fields[:width]

    def fields_of(self, lines: list[bytes]) -> list[str]:
        """Raises csv.Error if anything but spaces follows a closing quote, or if none comes."""
        text = decoded(b"".join(lines))
        if '" ' in text:
            before = f"(?:^|{self.separator}){' *' if self.is_padded else ''}"
            text = re.sub(f'({before}"[^"]*(?:""[^"]*)*") *', r"\1", text)
        reader = csv.reader(
            [text], delimiter=self.separator, skipinitialspace=self.is_padded, strict=True
        )
        return next(reader)

    def row_at(self, start: int, width: int) -> tuple[list[str], int]:
        """Returns the fields of the row that starts on this line, and the index after its end."""
        rest = (decoded(self.lines[at]) for at in range(start, len(self.lines)))
        reader = csv.reader(rest, delimiter=self.separator, skipinitialspace=self.is_padded)
        try:
            next(reader)  # This lenient reader only finds where the row ends.
            fields = self.fields_of(self.lines[start : start + reader.line_num])
        except csv.Error as error:
            if self.separator != "\t":
                advice = 'close each quoted field, and write "" for a quote inside one'
                raise RowError(start + 1, f"{error}; {advice}") from error
            fields = None
        used = self.lines[start : start + reader.line_num]
        # Most programs that write TSV never quote, so there a text may start with a quotation mark.
        # That is the case if quoting fails, or if it joins lines that each have all the columns.
        if fields is None or (self.separator == "\t" and are_rows(used, width)):
            used = used[:1]
            fields = [*map(unquoted, decoded(used[0]).rstrip("\r\n").split("\t"))]
        check_size(start + 1, sum(map(len, used)))
        if len(fields) > MOST_COLUMNS:
            raise RowError(start + 1, f"more than {MOST_COLUMNS} fields")
        return fields, start + len(used)


def are_rows(lines: list[bytes], width: int) -> bool:
    return len(lines) > 1 and all(line.count(b"\t") + 1 == width for line in lines if line.strip())


def unquoted(field: str) -> str:
    inside = field[1:-1]
    is_quoted = field == f'"{inside}"' and '"' not in inside.replace('""', "")
    return inside.replace('""', '"') if is_quoted else field


class JsonText:
    """Steps through JSON. The methods raise ValueError if it is not valid."""

    BLANKS = re.compile(r"[ \t\r\n]*")
    DECODER = json.JSONDecoder(parse_int=len)  # The values are not used, and may be any size.

    def __init__(self, data: bytes) -> None:
        self.text = data.decode("latin-1")  # so that an index is an offset in bytes
        self.at = 0

    def peek(self) -> str:
        blanks = self.BLANKS.match(self.text, self.at)
        self.at = blanks.end() if blanks else self.at
        return self.text[self.at : self.at + 1]

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise ValueError
        self.at += 1

    def value(self) -> tuple[int, int]:
        self.peek()
        start, self.at = self.at, self.DECODER.raw_decode(self.text, self.at)[1]
        return start, self.at

    def items(self, brackets: str) -> Iterator[None]:
        """Yields before each item of a list or an object. The caller then reads that item."""
        self.expect(brackets[0])
        while self.peek() != brackets[1]:
            yield
            if self.peek() != brackets[1]:
                self.expect(",")
        self.at += 1

    def elements(self) -> Spans:
        return [self.value() for _ in self.items("[]")]

    def wrapped_list(self, columns: set[str]) -> Spans | None:
        """Finds the only list of objects in an object. An object that has a column is a row."""
        lists = []
        for _ in self.items("{}"):
            key = json.loads(self.text[slice(*self.value())].encode("latin-1"))
            if column_key(str(key)) in columns:
                return None
            self.expect(":")
            if self.peek() != "[":
                self.value()
            elif (spans := self.elements()) and self.text[spans[0][0]] == "{":
                lists.append(spans)
        return lists[0] if len(lists) == 1 and not self.peek() else None


def json_rows(data: bytes, columns: set[str]) -> Iterator[object]:
    document = JsonText(data)
    is_wrapped = document.peek() == "{"
    try:
        spans = document.wrapped_list(columns) if is_wrapped else document.elements()
    except (ValueError, RecursionError):
        yield True  # kvbench's own parser then names the fault.
        return
    if spans is None:
        return
    yield is_wrapped or bool(document.peek())
    line, counted = 1, 0
    for start, end in spans:
        line, counted = line + data.count(b"\n", counted, start), start
        check_size(line, end - start)
        yield line, start, end - start


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, kvbench ends this script.
    csv.field_size_limit(LONGEST_ROW)
    kind, name, *columns = sys.argv[1:]
    data = sys.stdin.buffer.read()
    rows = CsvFile(data, set(columns)).rows() if kind == "csv" else json_rows(data, set(columns))
    encode = json.JSONEncoder(ensure_ascii=False).encode
    output = bytearray()
    try:
        for row in rows:
            output += f"{encode(row)}\n".encode()
    except RowError as error:
        sys.stdout.buffer.write(os.fsencode(name) + ":{}: {}".format(*error.args).encode())
        return 2
    sys.stdout.buffer.write(output)
    return 0


if __name__ == "__main__":
    sys.exit(main())
