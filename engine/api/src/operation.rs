//! What a line of a noun's table stands for.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use kiroku_schemas::access::{Action, Principal};
use schemars::SchemaGenerator;

use crate::wire::{Presentable, Request, Response, Shapes};
use crate::{Api, Result};

pub struct Operation {
    pub name: &'static str,
    pub method: &'static str,
    /// `{id}` stands for the name of what it is about.
    pub path: &'static str,
    /// The least that it takes. What it touches may take more.
    pub action: Action,
    pub summary: &'static str,
    /// Where its arguments go in a request.
    pub places: &'static [&'static str],
    pub shapes: fn(&mut SchemaGenerator) -> Shapes,
    /// Reads the arguments from a request, and calls the method.
    pub serve: fn(Arc<dyn Api>, Request) -> BoxFuture<'static, Result<Response>>,
}

/// The way to a server. Whatever has one has every operation.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(
        &self,
        method: &'static str,
        path: &'static str,
        request: Request,
    ) -> Result<Response>;
}

/// An implementation, with the check of the caller's role before each operation and a span around it.
pub struct Guarded<S>(pub S);

#[async_trait]
pub trait Guard: Send + Sync {
    fn principal(&self) -> &Principal;

    /// Readies a result for the principal to read.
    async fn present(&self, result: &mut dyn Presentable) -> Result<()>;

    /// Fails unless the principal may do this at all. `to` names it for the error.
    fn require(&self, action: Action, to: &str) -> Result<()> {
        kiroku_schemas::access::require(self.principal(), action, to)
    }
}

/// Each line has a summary, a route, an [`Action`], and a method. Each argument names its place in a
/// request, and the result its form in a response; both are in [`crate::wire`].
macro_rules! operations {
    ($(#[$meta:meta])* trait $Noun:ident; $(
        #[doc = $summary:literal]
        $method:ident $path:literal, $action:ident:
        fn $name:ident($($argument:ident: $Argument:ty as $Place:ident),*) -> $Reply:ty as $Form:ident;
    )+) => {
        $(#[$meta])*
        #[async_trait::async_trait]
        pub trait $Noun: Send + Sync {
            $(#[doc = $summary]
            async fn $name(&self, $($argument: $Argument),*) -> $crate::Result<$Reply>;)+
        }

        #[async_trait::async_trait]
        impl<T: $crate::Transport> $Noun for T {
            $(async fn $name(&self, $($argument: $Argument),*) -> $crate::Result<$Reply> {
                let request = $crate::wire::Request::default();
                $(let request = <$crate::wire::$Place as $crate::wire::Place<$Argument>>::put(request, $argument)?;)*
                let response = self.send(stringify!($method), $path, request).await?;
                <$crate::wire::$Form as $crate::wire::Form<$Reply>>::read(response)
            })+
        }

        #[async_trait::async_trait]
        impl<S: $Noun + $crate::Guard> $Noun for $crate::Guarded<S> {
            $(async fn $name(&self, $($argument: $Argument),*) -> $crate::Result<$Reply> {
                let span = tracing::info_span!("operation", name = stringify!($name), actor = %self.0.principal().actor);
                self.0.require(kiroku_schemas::access::Action::$action, "do this")?;
                let mut result = tracing::Instrument::instrument(self.0.$name($($argument),*), span).await?;
                if let Some(object) = <$crate::wire::$Form as $crate::wire::Form<$Reply>>::object(&mut result) {
                    self.0.present(object).await?;
                }
                Ok(result)
            })+
        }

        pub(crate) const TABLE: &[$crate::Operation] = &[$($crate::Operation {
            name: stringify!($name),
            method: stringify!($method),
            path: $path,
            action: kiroku_schemas::access::Action::$action,
            summary: $summary.trim_ascii(),
            places: &[$(stringify!($Place)),*],
            shapes: |generator| {
                let shapes = <$crate::wire::$Form as $crate::wire::Form<$Reply>>::describe(generator);
                $(let shapes = <$crate::wire::$Place as $crate::wire::Place<$Argument>>::describe(shapes, generator);)*
                shapes
            },
            serve: |api, request| Box::pin(async move {
                $(let $argument = <$crate::wire::$Place as $crate::wire::Place<$Argument>>::take(&request)?;)*
                request.require_all_taken(&[$(stringify!($Place)),*])?;
                <$crate::wire::$Form as $crate::wire::Form<$Reply>>::write(api.$name($($argument),*).await?)
            }),
        }),+];
    };
}

pub(crate) use operations;
