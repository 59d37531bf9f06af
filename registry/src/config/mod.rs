//! The config file: which strategies may be chosen, rules for kinds of problems, and options.

mod rule;
mod values;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use tilefeed_core::{BadName, Plugins, Strategy};
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

pub use rule::BadPins;
pub(crate) use rule::Rule;
use rule::RuleTable;
use values::{OneOrMany, StrategyName};

use crate::file::{self, FileError, Text};

/// The largest config file, in MiB.
const LIMIT_MIB: u64 = 1;

/// A config file that has been read and checked, for [`Registry::from_config`].
///
/// ```
/// let config = tilefeed::Config::parse(r#"
///     [[rule]]
///     when = { dtype = ["bf16", "f16"], m = { max = 16 } }
///     prefer = ["tma_partial", "sync_strided"]
/// "#)?;
/// let registry = tilefeed::Registry::from_config(config)?;
/// # Ok::<(), tilefeed::Error>(())
/// ```
///
/// [`Registry::from_config`]: crate::Registry::from_config
#[derive(Clone, Debug)]
pub struct Config {
    /// Every linked plug-in, with its options set.
    pub(crate) plugins: Plugins,
    /// The strategies that may not be chosen.
    pub(crate) denied: Vec<&'static str>,
    pub(crate) allow_tf32: bool,
    pub(crate) rules: Vec<Rule>,
    tuning: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    select: Option<Spanned<Select>>,
    #[serde(default)]
    rule: Vec<Spanned<RuleTable>>,
    /// Each table here is read by the strategy that it names.
    #[serde(default)]
    strategy: BTreeMap<StrategyName, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Select {
    allow: Option<OneOrMany<StrategyName>>,
    deny: Option<OneOrMany<StrategyName>>,
    #[serde(default)]
    allow_tf32: bool,
    tuning: Option<PathBuf>,
}

impl Config {
    /// Reads a file. A tuning file that it names is relative to its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let text = File::open(path).and_then(|file| file::read(&file, LIMIT_MIB));
        Self::read(Text::new(
            path,
            &text.map_err(|error| FileError::new(path, error))?,
        ))
    }

    /// Reads text. A tuning file that it names is relative to the working directory.
    pub fn parse(text: &str) -> Result<Self, FileError> {
        Self::read(Text::new(Path::new("the config"), text))
    }

    /// The tuning file that `[select]` names.
    pub fn tuning(&self) -> Option<&Path> {
        self.tuning.as_deref()
    }

    /// The same settings with no tuning file, as when that file is yet to be written.
    pub fn without_tuning(self) -> Self {
        Self {
            tuning: None,
            ..self
        }
    }

    /// What an empty file says.
    pub(crate) fn empty() -> Result<Self, BadName> {
        Ok(Self {
            plugins: Plugins::linked()?,
            denied: Vec::new(),
            allow_tf32: false,
            rules: Vec::new(),
            tuning: None,
        })
    }

    fn read(file: Text<'_>) -> Result<Self, FileError> {
        let mut config = Self::empty().map_err(|error| FileError::new(file.path, error))?;
        let root = DeTable::parse(file.text).map_err(|error| file.error(error))?;
        if let Some(rule) = root.get_ref().get("rule")
            && !rule.get_ref().is_array()
        {
            let cause = "rules are a list; start each with `[[rule]]`, in double brackets";
            return Err(file.error_at(rule.span(), cause));
        }
        let tables = root.get_ref().get("strategy").cloned();
        let document =
            Document::deserialize(Deserializer::from(root)).map_err(|error| file.error(error))?;

        if let Some(select) = document.select {
            let (span, select) = (select.span(), select.into_inner());
            let lists = |list: &OneOrMany<_>, name| list.0.contains(&StrategyName(name));
            let is_denied = |&name: &_| {
                select.allow.as_ref().is_some_and(|list| !lists(list, name))
                    || select.deny.as_ref().is_some_and(|list| lists(list, name))
            };
            let linked = config.plugins.strategies();
            config.denied = linked
                .iter()
                .map(Strategy::name)
                .filter(is_denied)
                .collect();
            if config.denied.len() == linked.len() {
                return Err(file.error_at(span, "`allow` and `deny` leave no strategy"));
            }
            config.allow_tf32 = select.allow_tf32;
            let folder = file.path.parent().unwrap_or(file.path);
            config.tuning = select.tuning.map(|tuning| folder.join(tuning));
        }

        let line = file.line_index();
        for table in document.rule {
            let (line, table) = (line(table.span()), table.into_inner());
            config
                .rules
                .push(Rule::new(table, line, &config.denied, file)?);
        }

        for StrategyName(name) in document.strategy.into_keys() {
            let options = tables
                .as_ref()
                .and_then(|tables| tables.get_ref().get(name));
            if let (Some(options), Some(strategy)) = (options, config.plugins.strategy_mut(name)) {
                let configured = strategy.configure(options.clone().into());
                configured.map_err(|error| file.error(error))?;
            }
        }
        Ok(config)
    }
}
