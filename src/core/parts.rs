use std::any::{Any, TypeId, type_name};
use std::sync::Arc;

/// Values found by their type. It lets a route carry each feature's settings and state without importing the feature.
#[derive(Default)]
pub struct Parts(Vec<(TypeId, Arc<dyn Any + Send + Sync>)>);

impl Parts {
    pub fn with<T: Send + Sync + 'static>(mut self, part: T) -> Self {
        self.0.push((TypeId::of::<T>(), Arc::new(part)));
        self
    }

    /// Puts the `T` of `other` in the place of its own.
    pub fn sharing<T: 'static>(mut self, other: &Self) -> Self {
        self.0.retain(|(id, _)| *id != TypeId::of::<T>());
        self.0.extend(other.0.iter().find(|(id, _)| *id == TypeId::of::<T>()).cloned());
        self
    }

    pub fn find<T: 'static>(&self) -> Option<&T> {
        self.0.iter().find(|(id, _)| *id == TypeId::of::<T>())?.1.downcast_ref()
    }

    /// For a part that `app::routes` gives to every route.
    pub fn get<T: 'static>(&self) -> &T {
        self.find().unwrap_or_else(|| panic!("the route was built without {}", type_name::<T>()))
    }
}
