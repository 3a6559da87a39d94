pub fn beside_bare_client() {}
