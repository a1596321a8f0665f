//! Where a volume comes from. Pods and PersistentVolumes write this with the same fields.

use berth_core::model::{Handle, Name, Volume};
use serde::{Deserialize, de::IgnoredAny};

use crate::disruption;

const EBS: &str = "ebs.csi.aws.com";
const GCE: &str = "pd.csi.storage.gke.io";
const AZURE: &str = "disk.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const PORTWORX: &str = "pxd.portworx.com";
const VSPHERE: &str = "csi.vsphere.vmware.com";

/// The CSI driver that an in-tree provisioner has migrated to, or else the name itself.
pub fn csi_driver(provisioner: &str) -> &str {
    match provisioner {
        "kubernetes.io/aws-ebs" => EBS,
        "kubernetes.io/gce-pd" => GCE,
        "kubernetes.io/azure-disk" => AZURE,
        "kubernetes.io/cinder" => CINDER,
        "kubernetes.io/portworx-volume" => PORTWORX,
        other => other,
    }
}

/// An entry of a pod's `spec.volumes`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    name: Name,
    persistent_volume_claim: Disk,
    ephemeral: Option<IgnoredAny>,
    image: Option<Image>,
    empty_dir: Option<EmptyDir>,
    aws_elastic_block_store: Disk,
    gce_persistent_disk: Disk,
    azure_disk: Disk,
    cinder: Disk,
    portworx_volume: Disk,
    vsphere_volume: Disk,
    iscsi: Disk,
    rbd: Disk,
}

#[derive(Deserialize)]
struct Image {
    reference: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: Name,
}

pub type Disk = Option<Box<Details>>;

/// The fields of all the sources together. Each source has its own name for the field that identifies a volume.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    #[serde(rename = "claimName", alias = "volumeHandle", alias = "volumeID", alias = "pdName")]
    #[serde(alias = "diskURI", alias = "volumePath", alias = "iqn", alias = "image")]
    id: Name,
    driver: Name,
    read_only: bool,
    monitors: Vec<Name>,
    pool: Name,
}

/// The CSI driver and ID of a volume. The in-tree sources are EBS, GCE, Azure, Cinder, Portworx and vSphere, in order.
pub fn handle(csi: &Disk, in_tree: [&Disk; 6]) -> Option<Handle> {
    if let Some(csi) = csi {
        return Some(Handle { driver: csi.driver.clone(), id: csi.id.clone() });
    }
    let mut sources = [EBS, GCE, AZURE, CINDER, PORTWORX, VSPHERE].into_iter().zip(in_tree);
    sources.find_map(|(driver, disk)| Some(Handle { driver: driver.into(), id: disk.as_ref()?.id.clone() }))
}

impl Source {
    pub fn has_local_data<'a>(&self, annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.empty_dir.as_ref().is_some_and(|it| disruption::has_data(&self.name, &it.medium, annotation))
    }

    pub fn image(&self) -> Option<&Name> {
        self.image.as_ref()?.reference.as_ref()
    }

    pub fn volumes(&self, pod: &Name) -> impl Iterator<Item = Volume> + use<> {
        let claim = |name, ephemeral| Volume::Claim { name, ephemeral };
        let named = self.persistent_volume_claim.as_ref().map(|source| claim(source.id.clone(), false));
        let ephemeral = self.ephemeral.map(|_| claim(format!("{pod}-{}", self.name).into(), true));
        let in_tree = [
            &self.aws_elastic_block_store,
            &self.gce_persistent_disk,
            &self.azure_disk,
            &self.cinder,
            &self.portworx_volume,
            &self.vsphere_volume,
        ];
        [named, ephemeral, self.disk(), handle(&None, in_tree).map(Volume::Attachable)].into_iter().flatten()
    }

    /// A disk that two pods on one node may not both write to (`volume_restrictions.go` in kube-scheduler).
    fn disk(&self) -> Option<Volume> {
        let sources = [
            ("ebs", &self.aws_elastic_block_store),
            ("gce", &self.gce_persistent_disk),
            ("iscsi", &self.iscsi),
            ("rbd", &self.rbd),
        ];
        let (kind, disk) = sources.into_iter().find_map(|(kind, disk)| Some((kind, disk.as_ref()?)))?;
        let Details { id, monitors, pool, .. } = &**disk;
        let identities = match kind {
            // Two RBD images of one name conflict if they have any monitor in common.
            "rbd" => monitors.iter().map(|monitor| format!("rbd {monitor} {pool} {id}").into()).collect(),
            _ => vec![format!("{kind} {id}").into()],
        };
        // An EBS volume cannot be shared even for reading.
        Some(Volume::Disk { identities, read_only: disk.read_only && kind != "ebs" })
    }
}
