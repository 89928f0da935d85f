_target_: sklearn.kernel_ridge.KernelRidge
kernel: rbf
