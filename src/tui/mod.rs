use std::path::PathBuf;
pub enum Start<'a> {
    Live,
    Picker,
    Files(Vec<PathBuf>),
    Demo(&'a crate::demo::Stage),
}
pub fn run(_: crate::config::Source, _: Start<'_>, _: Option<&str>) -> anyhow::Result<()> {
    anyhow::bail!("no TUI")
}
