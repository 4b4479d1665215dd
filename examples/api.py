"""The stages from Python, on a folder of photos or a posed dataset: python api.py ./photos"""

import sys

from sparsesplat import api

api.sfm(sys.argv[1])
api.train(views=3, preset="fast")
scores = api.evaluate()
api.export(output="scene.spz")
print(f"{scores['psnr']:.2f} dB on {len(scores['views'])} held-out photos")
