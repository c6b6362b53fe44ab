def Request(*a):
    return a


def publish(r, f):
    print(
        [
            (
                s.config["scheme"]["name"],
                s.result.get("test_accuracy"),
                s.result.get("seconds"),
                s.result.get("epochs"),
            )
            for s in r[0]
        ][:40]
    )
