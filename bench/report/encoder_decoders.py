"""The figures of encoder-decoders.md."""

from bench.common import RESULTS, recorded, table
from bench.report.citing import percent


def encoder_decoders():
    own, speed = (recorded(RESULTS / "encoder_decoders.json")[name] for name in ("faithfulness", "speed"))
    (source, written), times = speed["tokens"], speed["seconds"]["input_x_gradient"]
    rows = [(f"`{name}`", percent(share)) for name, share in own["share_of_fall"].items()]
    return (
        f"Flan-T5-small answered {own['questions']} of SQuAD's questions, with each sentence of the passage as a "
        "source. The table shows how far the answer's log-probability falls without a method's top source, as a "
        "share of the fall without `leave_one_out`'s. Intervals are 95%.\n\n"
        f"{table(('Method', 'Share of the fall'), rows)}\n\n"
        f"With T5-small on two cores, `gradient_x_input` for each of {written} output tokens over {source} input "
        f"tokens took {times['jaxplain']:.2f} s. Inseq {speed['inseq']} took {times['inseq']:.2f} s for the same "
        f"scores, which is {times['inseq'] / times['jaxplain']:.1f} times as long. Both were warm, and given the text."
    )


TABLES = (encoder_decoders,)
