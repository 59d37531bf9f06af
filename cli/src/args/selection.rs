//! The config file and the pins: everything that decides which plan is chosen.

use std::env;
use std::path::PathBuf;

use tilefeed::{Config, Engine, Pins, Registry, StrategyPair, Tile, named};

use crate::{Error, claims};

/// The config file that is read, if it is there, when none is named.
const LOCAL_CONFIG: &str = "tilefeed.toml";

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Choosing the plan")]
pub struct SelectionArgs {
    /// The config file, which flags outrank [default: $TILEFEED_CONFIG, else ./tilefeed.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Pin the loading strategy, or A's and B's separately as a+b
    #[arg(long, value_name = "NAME", value_parser = named::strategies)]
    strategy: Option<StrategyPair>,
    /// Pin the role rule
    #[arg(long, value_name = "NAME", value_parser = named::role)]
    role: Option<&'static str>,
    /// Pin the engine: unit, mma or wgmma
    #[arg(long, value_name = "NAME", value_parser = named::engine)]
    engine: Option<Engine>,
    /// Pin the tile
    #[arg(long, value_name = "MxNxK")]
    tile: Option<Tile>,
    /// Pin the number of stages in the ring
    #[arg(long, value_name = "N")]
    stages: Option<u32>,
    /// Pin the number of parts that K is cut into
    #[arg(long, value_name = "N")]
    split_k: Option<u32>,
    /// Pin any part of the plan by its key in a config rule, as in cluster=2
    #[arg(long, value_name = "KEY=VALUE")]
    pin: Vec<Pins>,
    /// Let f32 products run on tensor cores, with their inputs rounded to TF32
    #[arg(long)]
    allow_tf32: bool,
}

impl SelectionArgs {
    /// Every linked plug-in, under the config file and the flags.
    pub fn registry(&self) -> Result<Registry, Error> {
        let config = self.config()?;
        if let Some(tuning) = config.as_ref().and_then(Config::tuning) {
            claims::input(tuning, "the tuning file")?;
        }
        self.registry_under(config)
    }

    /// The same, without the tuning file that the config names.
    pub fn untuned_registry(&self) -> Result<Registry, Error> {
        self.registry_under(self.config()?.map(Config::without_tuning))
    }

    fn registry_under(&self, config: Option<Config>) -> Result<Registry, Error> {
        let registry = match config {
            Some(config) => Registry::from_config(config)?,
            None => Registry::new()?,
        };
        let registry = registry.pinned(self.pins());
        Ok(if self.allow_tf32 {
            registry.allow_tf32(true)
        } else {
            registry
        })
    }

    pub fn pins(&self) -> Pins {
        let flags = Pins {
            strategy: self.strategy,
            role: self.role,
            engine: self.engine,
            tile: self.tile,
            stages: self.stages,
            split_k: self.split_k,
            ..Pins::default()
        };
        self.pin.iter().rev().copied().fold(flags, Pins::or)
    }

    /// The config file that is read, if any is.
    pub fn config_path(&self) -> Option<PathBuf> {
        let from_environment = || env::var_os("TILEFEED_CONFIG").filter(|path| !path.is_empty());
        (self.config.clone())
            .or_else(|| from_environment().map(PathBuf::from))
            .or_else(|| Some(PathBuf::from(LOCAL_CONFIG)).filter(|path| path.exists()))
    }

    fn config(&self) -> Result<Option<Config>, Error> {
        let Some(path) = self.config_path() else {
            return Ok(None);
        };
        claims::input(&path, "the config file")?;
        Ok(Some(Config::load(path).map_err(tilefeed::Error::from)?))
    }
}
