"""A generated click log, in which the country decides the label."""

import csv


def write_log(path, day, rows=60):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "country", "weight", "click"])
        writer.writerows([f"{day} 09:{i:02}", ["DE", "FR"][i % 2], 1 + i % 3, 1 - i % 2] for i in range(rows))


def write_clicks(path, rows=200):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["user_id", "country", "price", "click"])
        for i in range(rows):
            writer.writerow([2**60 + i % 21, ["DE", "FR"][i % 2], i % 13 + 0.5, 1 - i % 2])
