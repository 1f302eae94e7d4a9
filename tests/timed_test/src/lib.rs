//! An attribute for async tests. It needs a crate of its own, as every procedural macro does.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

/// As `#[tokio::test]`, but the test fails once the test kit's patience is up, rather than hang.
#[proc_macro_attribute]
pub fn timed_test(_: TokenStream, function: TokenStream) -> TokenStream {
    let code = |text: &str| text.parse::<TokenStream>().expect("it is Rust");
    let mut signature: Vec<TokenTree> = function.into_iter().collect();
    let mut body = code("let body = async");
    body.extend(signature.pop());
    body.extend(code(r#"; redbaton_testkit::within("the test ends", body).await"#));

    let mut test = code("#[tokio::test]");
    test.extend(signature);
    test.extend([TokenTree::from(Group::new(Delimiter::Brace, body))]);
    test
}
