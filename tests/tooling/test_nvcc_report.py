from nvcc import spilling_kernels

REPORT = """ptxas info    : Function properties for wide
    24 bytes stack frame, 20 bytes spill stores, 104 bytes spill loads
ptxas info    : Used 168 registers
ptxas info    : Function properties for narrow
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
"""


def test_a_spill_is_found_and_so_is_a_report_of_another_form():
    assert spilling_kernels(REPORT) == ["wide spills 20 bytes"]
    assert spilling_kernels(REPORT.replace("20 bytes", "0 bytes")) == []
    assert spilling_kernels("") == ["ptxas described no kernel"]
