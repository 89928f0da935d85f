_target_: sklearn.svm.SVR
kernel: rbf
