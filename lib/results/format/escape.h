#pragma once

#include <string>
#include <string_view>

// Any bytes as literal text of each output format.
namespace kvbench::results {

// Bytes that are not UTF-8 become U+FFFD.
std::string valid_utf8(std::string_view text);

// One line that cannot steer a terminal: control characters are spelled out, as \n or \u001b.
std::string printable(std::string_view text);

// The same for text of several lines, whose line breaks stay.
std::string printable_lines(std::string_view text);

// The columns that a printable text takes in a terminal.
size_t display_width(std::string_view text);

// The start of a text, with "..." if it has more code points than `longest`.
std::string abbreviated(std::string_view text, size_t longest);

// These three make the text printable first.
std::string escape_markdown(std::string_view text);
std::string escape_xml(std::string_view text);  // for HTML too, in elements and attributes
// Characters that pdflatex lacks are spelled as [U+4E2D].
std::string escape_latex(std::string_view text);

// A whole field. One that a spreadsheet would take for a formula gains a leading apostrophe.
std::string escape_csv(std::string_view text);

}  // namespace kvbench::results
