"""A Python process that runs what it is sent, and keeps its variables and descriptors in between."""

import ast
import os
import pickle
import sys

MODULES = ["ctypes", "errno", "fcntl", "hashlib", "mmap", "os", "stat", "struct", "time"]


def evaluate(code, names):
    """Runs the statements, and returns the value of the last if that is an expression."""
    tree = ast.parse(code)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(tree, "<sent>", "exec"), names)
    return eval(compile(ast.fix_missing_locations(ast.Expression(last)), "<sent>", "eval"), names)


def read(path):
    with open(path, "rb") as file:
        return file.read()


def write(path, data, offset=0):
    """Makes the file if there is none, and never shortens it."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.seek(offset)
        file.write(data)


def main():
    os.chdir(os.path.expandvars(sys.argv[1]))
    names = {name: __import__(name) for name in MODULES} | {"read": read, "write": write}
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek(1):
        code, values = pickle.load(sys.stdin.buffer)
        names.update(values)
        try:
            reply = pickle.dumps((evaluate(code, names), None))
        except Exception as error:
            reply = pickle.dumps((None, error))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    main()
