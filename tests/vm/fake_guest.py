#!/usr/bin/env python3
"""Stands in for the QEMU of `shadownic vm`, and plays the file `play` on the serial ports.

A line of it is one of:
    console|stdout|stderr|control TEXT   writes a line to that port
    answer                               adds the answer to a request to the file `answers`
    sleep SECONDS
    exit STATUS
It leaves its pid, its arguments, its environment and the initramfs in files.
"""
import os
import re
import shutil
import sys
import time
from pathlib import Path

PORTS = ['console', 'stdout', 'stderr', 'control']


def main() -> None:
    if sys.argv[-1].endswith(',help'):
        if 'proxy' in sys.argv[-1]:
            print('x-pci-proxy-dev options:')
        return
    fds = dict(zip(PORTS, map(int, re.findall(r'id=port\d,fd=(\d+)', ' '.join(sys.argv)))))
    answers = os.fdopen(fds['control'])
    shutil.copyfile(sys.argv[sys.argv.index('-initrd') + 1], 'initramfs')
    Path('environment').write_text(''.join(f'{name}={value}\n' for name, value in os.environ.items()))
    Path('arguments').write_text('\n'.join(sys.argv))
    Path('qemu.pid').write_text(f'{os.getpid()}\n')
    for line in Path('play').read_bytes().split(b'\n')[:-1]:
        word, _, text = line.partition(b' ')
        if word == b'answer':
            with open('answers', 'a') as file:
                for answer in answers:
                    file.write(answer)
                    if answer.split()[1] == 'exit':
                        break
        elif word == b'sleep':
            time.sleep(float(text))
        elif word == b'exit':
            sys.exit(int(text))
        else:
            os.write(fds[word.decode()], text + b'\n')
    time.sleep(100)


main()
