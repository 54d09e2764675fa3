"""Work cut into shares: envs among samplers, and a round among replicas."""

from collections import deque

from vmpo.data.records import Piece


def divide(total: int, parts: int) -> list[int]:
    """As evenly as can be, with the larger parts first."""
    return [total // parts + (index < total % parts) for index in range(parts)]


def cut_off(queue: deque[Piece], unrolls: int) -> list[Piece]:
    """Take exactly this many unrolls from the front of the queue."""
    taken = []
    while unrolls:
        piece = queue.popleft()
        if piece.size > unrolls:
            queue.appendleft(piece._replace(start=piece.start + unrolls))
            piece = piece._replace(stop=piece.start + unrolls)
        taken.append(piece)
        unrolls -= piece.size
    return taken
