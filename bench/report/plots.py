"""What the plots of faithfulness against cost have in common."""


def against_cost(axes, results, costs):
    """A point and an interval for each method, named beside the axes from the best down."""
    leader = {"arrowstyle": "-", "color": "0.8", "linewidth": 0.5, "relpos": (0, 0.5)}
    for place, name in enumerate(sorted(results, key=lambda name: -results[name]["mean"])):
        point = costs[name], results[name]["mean"]
        axes.plot([point[0]] * 2, results[name]["ci95"], color="#0072b2", alpha=0.3, linewidth=1)
        axes.plot(*point, "o", color="#0072b2", markersize=4)
        beside = 1.02, 1 - place / (len(results) - 1)
        axes.annotate(
            name,
            point,
            beside,
            textcoords="axes fraction",
            va="center",
            fontsize=8,
            arrowprops=leader,
            zorder=1,
        )
    axes.set(xscale="log", xlabel="cost, in forward passes")
