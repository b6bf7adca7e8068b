"""The mathematics of layers, as functions of values. They own no parameters and know no `Layer`.

Layers, the zoo, and imported Caffe and ONNX models all compute with these.
"""
