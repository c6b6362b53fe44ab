# Any nn.Module: architecture=custom architecture._target_=my_model.Net
_target_: null
