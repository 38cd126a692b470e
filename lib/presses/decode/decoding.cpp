#include "presses/decode/periodic_press.h"

namespace kvbench::presses {
namespace {

const RegisterPress<FixedSizePress> kFixedSizePress{
    {.name = "decoding",
     .summary = "Cuts the cache to a fixed size every few passes, with any scorer.",
     .source = "kvpress's DecodingPress",
     .departures = {"Without target_size the target is the cell's budget, not 2048.",
                    "The kept entries stay in order of position, so a scorer's sinks, windows and "
                    "blocks still cover the tokens that they should.",
                    "Under adakv entries are really freed, and heads of different lengths are "
                    "scored separately."},
     .example = "decoding(keydiff, compression_interval=4)"}};

}  // namespace
}  // namespace kvbench::presses
