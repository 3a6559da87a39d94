pub fn beside_py_spy() {}
