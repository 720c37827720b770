//! Makes tower layers of plain functions. A layer is an `async fn(request, next)`, and takes any inner `Service`.

use std::any::Any;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::layer::layer_fn;
use tower::{Layer, Service, ServiceExt};

use super::{Call, Outcome, Reply};
use crate::core::Failure;

/// The rest of the stack, as a boxed service that any number of requests may use at once. It is always ready: a
/// service inside it is waited for in the request's own future, where a cancel reaches it.
pub struct Next<Req = Call, Res = Reply, Err = Failure>(Arc<Handler<Req, Res, Err>>);

/// The rest of the stack, whose replies have a body of type `B`.
pub type Below<B> = Next<Call, Reply<B>>;

type Handler<Req, Res, Err> = dyn Fn(Req) -> BoxFuture<'static, Result<Res, Err>> + Send + Sync;

/// A tower service that can stand below one of our layers.
pub trait Inner<Req, Res, Err>:
    Service<Req, Response = Res, Error = Err, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<S, Req, Res, Err> Inner<Req, Res, Err> for S where
    S: Service<Req, Response = Res, Error = Err, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<Req: Send + 'static, Res: 'static, Err: 'static> Next<Req, Res, Err> {
    pub fn new<F>(handle: impl Fn(Req) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Res, Err>> + Send + 'static,
    {
        Self(Arc::new(move |request| boxed(|| handle(request))))
    }

    fn of(service: impl Inner<Req, Res, Err>) -> Self {
        match (&service as &dyn Any).downcast_ref::<Self>() {
            // Boxing it again would cost each request an allocation for each layer.
            Some(already_boxed) => already_boxed.clone(),
            None => Self::new(move |request| service.clone().oneshot(request)),
        }
    }

    pub fn run(&self, request: Req) -> BoxFuture<'static, Result<Res, Err>> {
        (self.0)(request)
    }
}

impl<Req, Res, Err> Clone for Next<Req, Res, Err> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Req, Res, Err> Service<Req> for Next<Req, Res, Err> {
    type Response = Res;
    type Error = Err;
    type Future = BoxFuture<'static, Result<Res, Err>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Err>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        (self.0)(request)
    }
}

pub fn step<S, Req, Res, Err, InnerReq, InnerRes, InnerErr, F>(
    layer: impl Fn(Req, Next<InnerReq, InnerRes, InnerErr>) -> F + Clone + Send + Sync + 'static,
) -> impl Layer<S, Service = Next<Req, Res, Err>>
where
    S: Inner<InnerReq, InnerRes, InnerErr>,
    F: Future<Output = Result<Res, Err>> + Send + 'static,
    Req: Send + 'static,
    InnerReq: Send + 'static,
    Res: 'static,
    Err: 'static,
    InnerRes: 'static,
    InnerErr: 'static,
{
    layer_fn(move |inner: S| {
        let (layer, next) = (layer.clone(), Next::of(inner));
        Next::new(move |request| layer(request, next.clone()))
    })
}

/// A layer that calls pass by, at no cost, unless it `applies` to them.
pub fn step_if<S, B: 'static, F>(
    applies: fn(&Call) -> bool,
    layer: impl Fn(Call, Below<B>) -> F + Clone + Send + Sync + 'static,
) -> impl Layer<S, Service = Below<B>>
where
    S: Inner<Call, Reply<B>, Failure>,
    F: Future<Output = Outcome<B>> + Send + 'static,
{
    layer_fn(move |inner: S| {
        let (layer, next) = (layer.clone(), Next::of(inner));
        Next(Arc::new(
            move |call| if applies(&call) { boxed(|| layer(call, next.clone())) } else { next.run(call) },
        ))
    })
}

/// A layer that only changes the call on its way down.
pub fn adjust<S, B: 'static>(change: fn(&mut Call)) -> impl Layer<S, Service = Below<B>>
where
    S: Inner<Call, Reply<B>, Failure>,
{
    layer_fn(move |inner: S| {
        let next = Next::of(inner);
        Next(Arc::new(move |mut call| {
            change(&mut call);
            next.run(call)
        }))
    })
}

/// Allocating first lets the future be made in place; `Box::pin` would copy all of it, state yet unused included.
#[inline(always)]
fn boxed<F: Future + Send + 'static>(make: impl FnOnce() -> F) -> BoxFuture<'static, F::Output> {
    Box::<F>::into_pin(Box::write(Box::new_uninit(), make()))
}
