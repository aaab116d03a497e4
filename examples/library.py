"""Guard an agent's tools in its own process, with no proxy: python examples/library.py"""

from headway_detectors import Guard, HaltedError

guard = Guard()


@guard.tool
def search(query: str) -> str:
    return "Opening hours\nDirections\nContact us"


def main() -> None:
    try:
        while True:  # It stands for a model that never changes course.
            print("result:", search("refund policy").splitlines())
            if advice := guard.take_advice():
                print("for the model:", advice)
    except HaltedError as halt:
        print("halted:", halt.verdict.reason)


if __name__ == "__main__":
    main()
