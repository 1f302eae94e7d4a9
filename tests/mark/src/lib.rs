//! Attributes for tests. They need a crate of their own, as every procedural macro does.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

/// As `#[tokio::test]`, but the test fails once the test kit's patience is up, rather than hang.
#[proc_macro_attribute]
pub fn timed_test(_: TokenStream, function: TokenStream) -> TokenStream {
    let mut signature: Vec<TokenTree> = function.into_iter().collect();
    let mut body = code("let body = async");
    body.extend(signature.pop());
    body.extend(code(r#"; redbaton_testkit::within("the test ends", body).await"#));

    let mut test = code("#[tokio::test]");
    test.extend(signature);
    test.extend([TokenTree::from(Group::new(Delimiter::Brace, body))]);
    test
}

/// A test that only `scripts/test --all` runs. An async one takes the options of `#[tokio::test]`.
#[proc_macro_attribute]
pub fn slow(options: TokenStream, function: TokenStream) -> TokenStream {
    let is_async = function.clone().into_iter().any(|token| token.to_string() == "async");
    let test = if is_async { format!("tokio::test({options})") } else { "test".into() };
    let attributes = code(&format!(r#"#[{test}] #[ignore = "slow: run by scripts/test --all"]"#));
    TokenStream::from_iter([attributes, function])
}

fn code(text: &str) -> TokenStream {
    text.parse().expect("it is Rust")
}
