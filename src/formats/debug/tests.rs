mod commands;
mod moves;
