//! Networks, logins and clouds.

pub mod cloud_credentials;
pub mod cloud_recipes;
pub mod connections;
pub mod login;
pub mod network;
