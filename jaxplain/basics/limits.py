"""The largest value of each count. All lie well above real use, and spare a typing slip a wait or a crash."""

LARGEST_COUNT = 1_000_000_000  # wherever nothing below applies; it fits 32 bits
LARGEST_SEED = 2**63 - 1
MOST_STEPS = 10_000  # of a path, a curve or a search: steps, rounds, tries and a beam's width
MOST_SAMPLES = 100_000
MOST_TOKENS = 1 << 20  # in a batch on one device, and in a row
MOST_ROWS_A_CHUNK = 10_000_000
MOST_LABELS = 1_000_000
MOST_HOSTS = 100_000

# Of input files.
MOST_TEXT_CHARACTERS = 1_000_000
MOST_LINE_CHARACTERS = 16_000_000
MOST_JSON_CHARACTERS = 500_000_000
MOST_JSON_VALUES = 30_000_000  # counted by commas and opening brackets
MOST_JSON_KEYS = 10_000
MOST_GZIP_RATIO = 200  # text packs by a factor under 20
MOST_WORKBOOK_BYTES = 2_000_000_000  # unpacked
MOST_SHEET_ROWS = 1_048_576
MOST_SHEET_CELLS = 50_000_000
MOST_PRINTED_TEXTS = 20  # in a picture or a LaTeX file of heat maps
MOST_PRINTED_LINES = 400  # in such a picture
MOST_DOCUMENTS = 10_000  # of one text
