mod call;
mod text;
fn main(){}
