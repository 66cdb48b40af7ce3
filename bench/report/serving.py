"""The figures of serving.md."""

from statistics import median

from bench.common import RESULTS, recorded


def serving_speed():
    own = recorded(RESULTS / "serving.json")["serving"]
    edits, (one, many) = own["edits"], own["seconds_by_clients"].items()
    rates = [own["requests"] / median(seconds) for _, seconds in (one, many)]
    return (
        f"With the README's model and its two methods, on two cores that Chromium shares, an edit of a sentence "
        f"showed its map after {edits['median_milliseconds']:.0f} ms at the median. "
        f"The slowest of {edits['count']} took {edits['slowest_milliseconds']:.0f} ms.\n\n"
        f"Then {own['requests']:,} requests for SST-2's sentences and some longer texts were sent four times, "
        f"in turn by one client and by {many[0]}. Of each thousand, {own['refused']} were malformed or too large, "
        f"and got their errors.\nOne client had {rates[0]:.1f} answers a second, and {many[0]} had {rates[1]:.1f}, "
        f"which is {rates[1] / rates[0]:.2f} times as many. "
        f"No score differed from Python's by more than {own['error_against_python']:.0e} of its text's largest.\n"
        f"After warming up, the server compiled {own['compilations']['later'] or 'no'} programs. Its memory before "
        f"the requests and after each thousand was {', '.join(f'{size:.2f}' for size in own['gigabytes'])} GB."
    )


TABLES = (serving_speed,)
