//! Parses one statement of the script language into a command.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpumem_core::model::text::{excerpt, suggestion};
use gpumem_core::model::{Bytes, XlaFraction};

use super::complete::verbs;
use super::word::{
    MAX_NAME_LEN, MAX_QUOTE_LEN, parse_conf, parse_duration, parse_fraction, parse_limit_kind,
    parse_name, parse_size, parse_switch, parse_threshold, parse_whole, quoted,
};
use super::{
    Command, DEFAULT, Expectation, PoolSpec, RestartOptions, ScriptLine, ScriptSize, usage,
};

pub fn parse_line(text: &str, number: usize) -> Result<ScriptLine> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let (&verb, rest) = words.split_first().context("the line is empty")?;
    let command = match verb {
        "expect" => Command::Expect(Expectation::parse(rest)?),
        _ => CommandParser::new(verb, rest)?.parse()?,
    };
    Ok(ScriptLine { text: words.join(" "), number, command })
}

fn is_bare_number(word: &str) -> bool {
    // `inf` and `nan` parse as numbers too.
    word.parse::<f64>().is_ok() && word.ends_with(|c: char| c.is_ascii_digit())
}

fn is_bare_unit(word: &str) -> bool {
    let is_unit =
        matches!(word, "%" | "ms" | "s" | "us") || format!("1{word}").parse::<Bytes>().is_ok();
    is_unit && !word.contains(|c: char| c.is_ascii_digit())
}

/// Parses one command's arguments, consuming them one by one so that leftovers can be reported.
#[derive(Default)]
struct CommandParser<'a> {
    verb: &'a str,
    positional: VecDeque<String>,
    options: Vec<(&'a str, String)>,
    /// The option keys looked up so far, used to suggest a correction for a misspelt one.
    known_options: Vec<&'static str>,
}

impl<'a> CommandParser<'a> {
    fn new(verb: &'a str, rest: &[&'a str]) -> Result<Self> {
        let mut words = Self { verb, ..Self::default() };
        let mut is_after_option = false;
        for word in rest {
            if let Some((key, value)) = word.split_once('=') {
                let is_new = words.options.iter().all(|(known, _)| *known != key);
                ensure!(is_new, "`{key}=` is given twice");
                words.options.push((key, value.into()));
                is_after_option = true;
                continue;
            }
            let last = match is_after_option {
                true => words.options.last_mut().map(|(_, value)| value),
                false => words.positional.back_mut(),
            };
            match last {
                // `2 MiB` is one size.
                Some(number) if is_bare_number(number) && is_bare_unit(word) => *number += word,
                // And `expandable_segments: True` is one setting.
                Some(conf) if is_after_option && conf.ends_with([':', ',']) => *conf += word,
                _ => {
                    words.positional.push_back((*word).into());
                    is_after_option = false;
                }
            }
        }
        Ok(words)
    }

    /// Returns the command's usage, such as `touch NAME`.
    fn form(&self) -> &'static str {
        usage(self.verb).map_or("", |(form, _)| form)
    }

    fn optional<T>(&mut self, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let Some(word) = self.positional.pop_front() else { return Ok(None) };
        parse(&word).map(Some).map_err(|problem| anyhow!("{problem} ({})", self.form()))
    }

    fn required<T>(&mut self, what: &str, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
        self.optional(parse)?
            .ok_or_else(|| anyhow!("`{}` needs {what} ({})", self.verb, self.form()))
    }

    fn name(&mut self) -> Result<String> {
        self.required("a name", parse_name)
    }

    fn size(&mut self) -> Result<ScriptSize> {
        self.required("a size", parse_size)
    }

    fn duration(&mut self) -> Result<Duration> {
        self.required("a duration", parse_duration)
    }

    fn option<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.known_options.push(key);
        let Some(index) = self.options.iter().position(|(given, _)| *given == key) else {
            return Ok(None);
        };
        let (_, value) = self.options.remove(index);
        parse(&value).map(Some).map_err(|problem| anyhow!("{key}=: {problem}"))
    }

    fn stream(&mut self) -> Result<Option<String>> {
        self.option("stream", parse_name)
    }

    /// Parses the command, and fails if a word or an option is left over.
    fn parse(mut self) -> Result<Command> {
        let command = self.command()?;
        let form = self.form();
        if let Some(&(key, _)) = self.options.first() {
            let hint = suggestion(key, self.known_options.iter().copied());
            bail!("`{}=` does not apply here{hint} ({form})", excerpt(key, MAX_QUOTE_LEN));
        }
        if let Some(word) = self.positional.front() {
            bail!("{} is one word too many ({form})", quoted(word));
        }
        Ok(command)
    }

    fn command(&mut self) -> Result<Command> {
        Ok(match self.verb {
            "init" => Command::Init,
            "context" => Command::Context,
            "alloc" => self.alloc()?,
            "free" => Command::Free { name: self.name()?, stream: self.stream()? },
            "pool" => self.pool()?,
            "trim" => match self.name()? {
                graphs if graphs == "graphs" => Command::TrimGraphs,
                pool => Command::Trim { pool, keep: self.optional(parse_size)? },
            },
            "destroy" => Command::Destroy { name: self.name()? },
            "stream" => Command::Stream { name: self.name()? },
            "busy" => Command::Busy { stream: self.name()?, duration: self.duration()? },
            "sync" => Command::Sync { stream: self.optional(parse_name)? },
            "wait" => Command::Wait { duration: self.duration()? },
            "graph" => Command::Graph {
                name: self.name()?,
                size: self.size()?,
                max: self.option("max", parse_size)?,
            },
            "launch" => Command::Launch { name: self.name()?, stream: self.stream()? },
            "reserve" => Command::Reserve { name: self.name()?, size: self.size()? },
            "map" => Command::Map { name: self.name()?, offset: self.size()?, size: self.size()? },
            "unmap" => {
                Command::Unmap { name: self.name()?, offset: self.size()?, size: self.size()? }
            }
            "host" => self.host()?,
            "touch" => Command::Touch { name: self.name()? },
            "pin" => Command::Pin { name: self.name()? },
            "unpin" => Command::Unpin { name: self.name()? },
            "managed" => Command::Managed { name: self.name()?, size: self.size()? },
            "copy" => Command::Copy {
                from: self.name()?,
                to: self.name()?,
                size: self.optional(parse_size)?,
                via: self.option("via", parse_name)?,
            },
            "other" => Command::Other { name: self.name()?, size: self.size()? },
            "limit" => self.limit()?,
            "restart" => Command::Restart(RestartOptions {
                profile: self.option("sim", |word| Ok(word.into()))?,
                seed: self.option("seed", parse_whole)?,
                aslr: self.option("aslr", parse_switch)?,
                label: self.option("as", |word| Ok(excerpt(word, MAX_NAME_LEN)))?,
            }),
            verb => bail!("{} is not a command{}", quoted(verb), suggestion(verb, verbs())),
        })
    }

    fn alloc(&mut self) -> Result<Command> {
        let name = self.name()?;
        let size = self.size()?;
        let pool = self.option("pool", parse_name)?;
        let stream = self.stream()?;
        if pool.is_none() && stream.is_some() {
            bail!("`stream=` needs `pool=`: only pools allocate in stream order; try pool=default");
        }
        Ok(Command::Alloc { name, size, pool, stream })
    }

    fn host(&mut self) -> Result<Command> {
        let name = self.name()?;
        let size = self.size()?;
        let pinned = self.optional(|word| match word {
            "pinned" => Ok(()),
            _ => bail!("`{word}` does not apply here{}", suggestion(word, ["pinned"])),
        })?;
        Ok(Command::Host { name, size, pinned: pinned.is_some() })
    }

    fn pool(&mut self) -> Result<Command> {
        let name = self.name()?;
        let kind = self.option("kind", |word| Ok(word.to_owned()))?;
        let spec = match (name.as_str(), kind.as_deref()) {
            ("graphs", _) => bail!("`graphs` is the name of graph memory; choose another"),
            (DEFAULT, None) => PoolSpec::Default { keep: self.option("keep", parse_threshold)? },
            (DEFAULT, Some(_)) => bail!("`default` is CUDA's own pool; choose another name"),
            (_, None | Some("cuda")) => PoolSpec::Cuda {
                max: self.option("max", parse_size)?,
                keep: self.option("keep", parse_threshold)?,
            },
            (_, Some("torch")) => {
                PoolSpec::Torch { conf: self.option("conf", parse_conf)?.unwrap_or_default() }
            }
            (_, Some("xla")) => PoolSpec::Xla {
                fraction: self
                    .option("fraction", parse_fraction)?
                    .unwrap_or(XlaFraction::FIXED_DEFAULT),
                preallocate: self.option("preallocate", parse_switch)?.unwrap_or(true),
            },
            (_, Some("xla-host")) => PoolSpec::XlaHost { max: self.option("max", parse_size)? },
            (_, Some(kind)) => {
                bail!("`{kind}` is not a kind of pool; there are torch, xla and xla-host")
            }
        };
        Ok(Command::Pool { name, spec })
    }

    fn limit(&mut self) -> Result<Command> {
        let ceiling = self.required("what to limit", parse_limit_kind)?;
        let (size, on_top) = self.required("a size", |word| match word.strip_prefix('+') {
            Some(extra) => Ok((parse_size(extra)?, true)),
            None => Ok((parse_size(word)?, false)),
        })?;
        Ok(Command::Limit { ceiling, size, on_top })
    }
}
